"""The report for stakeholders: one HTML file that reads offline."""
