"""Writes rules for tests, without the headers."""

from optimizer.engine.rule import RuleText


def rule_text(signature, match, replace, *, name="mine", opset=18, imports=""):
    return "".join(
        f'<domain: "{side}", opset_import: ["" : {opset}{imports}]>\n{name} {signature} {{\n  {body}\n}}\n'
        for side, body in (("match", match), ("replace", replace))
    )


def only(*texts):
    """The options that run these rules and nothing else."""
    return {"rules": [RuleText("my.rules", "".join(texts))], "passes": ["rules"]}


SUBTRACT_NEGATED = rule_text(
    "(a, b) => (y)", "n = Neg(b)\n  y = Add(a, n)", "y = Sub(a, b)", name="subtract_negated"
)
LOG_SOFTMAX = rule_text(
    "<axis> (x) => (y)",
    "p = Softmax<axis: int = @axis>(x)\n  y = Log(p)",
    "y = LogSoftmax<axis: int = @axis>(x)",
    name="log_softmax",
)
SHARE_EXP = rule_text(
    "(x) => (up, down)",
    "up = Exp(x)\n  n = Neg(x)\n  down = Exp(n)",
    "up = Exp(x)\n  down = Reciprocal(up)",
    name="share_exp",
)
# Each new output needs every input, so this one can make a cycle.
STACK_SUMS = rule_text(
    "(x, a, b) => (p, q)",
    "p = Add(x, a)\n  q = Sub(x, b)",
    "n = Neg(b)\n  both = Concat<axis = 0>(a, n)\n  twice = Concat<axis = 0>(x, x)\n"
    "  sum = Sum(twice, both)\n  p, q = Split<num_outputs = 2>(sum)",
    name="stack_sums",
)
