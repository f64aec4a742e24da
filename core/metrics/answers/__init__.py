"""Task metrics and examples: whether the mixed model gives the same text, the same label, the same neighbours."""
