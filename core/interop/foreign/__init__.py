"""Working with other converters: reading their files, and writing the node lists that they take."""
