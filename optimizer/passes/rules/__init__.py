"""The user's own rules: from rule files, from the page and from Python."""

from optimizer.engine.options import Options
from optimizer.engine.rule import Pass
from optimizer.ir.graph import Role


def user_pass(options: Options) -> Pass:
    outline = Pass("rules", "Apply your own rules.", role=Role.USER_RULES)
    if not options.rules:
        return outline
    from optimizer.passes.rules.driving import with_rules

    return with_rules(outline, options)
