"""Plotly figures. Each function takes results and returns a figure."""
