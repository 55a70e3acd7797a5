"""Starts the viewer: `python app.py [MODEL] [OPTIONS]` is `passlens view [MODEL] [OPTIONS]`."""

import sys

from passlens.cli import run

if __name__ == "__main__":
    run(["view", *sys.argv[1:]])
