"""The graph view: what is drawn, in which colours, and the Netron frame that draws it."""
