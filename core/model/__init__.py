"""Opening, normalising and saving a model. Large weights are streamed from disk; `wire.py` lists the exceptions."""
