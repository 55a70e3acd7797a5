"""Every module here is imported. Its endpoints are served, and its `Panel` becomes a tab."""
