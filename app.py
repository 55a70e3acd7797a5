"""Starts the viewer: `python app.py [MODEL] [OPTIONS]` is `passlens view [MODEL] [OPTIONS]`."""

import sys

from passlens.cli import main

if __name__ == "__main__":
    sys.exit(main(["view", *sys.argv[1:]]))
