"""How an output is compared with fp32's, and which bounds it must pass."""
