"""The tabs beside the graph and the node table."""
