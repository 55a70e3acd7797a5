"""Join neighbouring operators into one."""

from optimizer.rule import Pass

PASS = Pass("fusions", "Join neighbouring operators into one.")
