"""Collapse the arithmetic on sizes."""

from optimizer.rule import Pass

PASS = Pass("shapes", "Collapse the arithmetic on sizes.")
