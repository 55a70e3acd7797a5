"""The web server: its routes, who may call them, and how it starts."""
