"""From colours to precisions, with the Casts where they cost the least."""
