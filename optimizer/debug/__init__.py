"""Answers about a run: are the outputs the same, which step broke them, what differs, what stayed."""
