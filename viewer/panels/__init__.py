"""The server side of the panels. Every module here is imported, and registers its endpoints."""
