"""Each module is a command that prints a Markdown table, as in `python -m benchmarks.scaling`."""
