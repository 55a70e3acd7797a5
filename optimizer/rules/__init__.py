"""The user's own rules."""

from optimizer.options import Options
from optimizer.rule import Pass, Rule


def user_pass(options: Options) -> Pass:
    return Pass("rules", "Apply the user's own rules.", [r for r in options.rules if isinstance(r, Rule)])
