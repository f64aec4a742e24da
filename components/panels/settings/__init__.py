"""The Settings popover."""
