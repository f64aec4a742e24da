"""The user's files: which ones a visitor may name, uploads, samples and downloads."""
