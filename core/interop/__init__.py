"""Other exports of a model, and other converters' files."""
