"""The passes in their order, and what a finished run gives."""
