"""The widgets, plots and state of the browser workbench."""
