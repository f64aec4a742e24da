"""Finding the nodes to blame, and searching for a plan."""
