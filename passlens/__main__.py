"""`python -m passlens`."""

from passlens.cli import run

run()
