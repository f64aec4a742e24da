"""Opening, normalising and saving a model, without holding its weights."""
