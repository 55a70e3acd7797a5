"""Remove what does nothing, and fold constants."""

from optimizer.rule import Pass

PASS = Pass("cleanup", "Remove what does nothing, and fold constants.")
