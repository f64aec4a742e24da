"""Who may use the web server: the link with its token, and the check of every request."""
