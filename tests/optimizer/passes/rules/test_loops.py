"""Rules that would never finish."""

import pytest

import passlens
from tests.harness import ops, optimized, parse
from tests.optimizer.passes.rules.writing import SUBTRACT_NEGATED, only, rule_text

SPLIT_SUB = rule_text("(a, b) => (y)", "y = Sub(a, b)", "n = Neg(b) y = Add(a, n)", name="split_sub")


def message(body, *texts, **options):
    model = parse(f"g (float[2,2] x, float[2,2] z) => (float[2,2] y) {{ {body} }}")
    with pytest.raises(passlens.InputError) as caught:
        passlens.optimize(model, **only(*texts) | options)
    return str(caught.value)


def test_two_rules_that_undo_each_other_are_named_and_no_other():
    bystander = rule_text("(x) => (y)", "r = Relu(x) y = Abs(r)", "y = Relu(x)", name="bystander")
    assert message("r = Relu(x) a = Abs(r) y = Sub(a, z)", SUBTRACT_NEGATED, SPLIT_SUB, bystander) == (
        "the rules split_sub (my.rules:10) and subtract_negated (my.rules:1) undo each other at y; "
        "change one, or add --skip-rule subtract_negated"
    )


def test_a_circle_of_three():
    pairs = [("Sin", "Cos"), ("Cos", "Tan"), ("Tan", "Sin")]
    rules = [rule_text("(x) => (y)", f"y = {a}(x)", f"y = {b}(x)", name=f"from_{a}") for a, b in pairs]
    text = message("y = Sin(x)", *rules)
    assert all(f"from_{op}" in text for op, _ in pairs)


def test_a_rule_that_undoes_itself():
    assert "mine (my.rules:1) undoes itself" in message(
        "y = Add(x, z)", rule_text("(a, b) => (y)", "y = Add(a, b)", "y = Add(b, a)")
    )


def test_a_rule_whose_inside_a_built_in_one_undoes():
    rule = rule_text("(x) => (y)", "s = Sin(x) y = Cos(s)", "s = Sin(x) i = Identity(s) y = Cos(i)")
    text = message("s = Sin(x) y = Cos(s)", rule, passes=None)
    assert "mine (my.rules:1) and drop_identity undo each other" in text


def test_a_rule_that_another_pass_undoes():
    twice = "t = Transpose<perm=[1,0]>(x) u = Transpose<perm=[1,0]>(t)"
    rule = rule_text("(x) => (y)", "y = Transpose<perm=[1,0]>(x)", 'y = Einsum<equation="ij->ji">(x)')
    back = passlens.rule("Einsum")(_back_to_transpose)
    text = message(
        f"{twice} y = Add(t, u)", rule, passes=None, extra_passes=[passlens.Pass("theirs", "", [back])]
    )
    assert "mine (my.rules:1) and _back_to_transpose undo each other" in text
    assert text.endswith("--skip-rule _back_to_transpose")


def _back_to_transpose(node, rewriter):
    rewriter.replace(node, rewriter.add("Transpose", node.input(0), perm=[1, 0]))


def test_a_rule_that_grows_for_ever():
    rule = rule_text("(x) => (y)", "y = Relu(x)", "r = Relu(x) y = Relu(r)")
    assert "the rule mine (my.rules:1) keeps matching its own results" in message("y = Relu(x)", rule)


def test_two_rules_that_feed_each_other():
    first = rule_text("(x) => (y)", "y = Sin(x)", "n = Neg(x) y = Cos(n)", name="first")
    second = rule_text("(x) => (y)", "y = Cos(x)", "n = Neg(x) y = Sin(n)", name="second")
    text = message("y = Sin(x)", first, second)
    assert "first (my.rules:1) and second (my.rules:9) keep matching their own results" in text


def test_a_rule_that_changes_nothing_makes_no_step():
    rule = rule_text("(x) => (y)", "y = Relu(x)", "y = Relu(x)")
    assert not optimized("g (float[2] x) => (float[2] y) { y = Relu(x) }", **only(rule)).steps


def test_long_work_that_ends_is_left_to_end():
    rise = rule_text("(x) => (y)", "t = Tanh(x) y = Neg(t)", "n = Neg(x) y = Tanh(n)", name="rise")
    merge = rule_text("(x) => (y)", "r = Relu(x) y = Relu(r)", "y = Relu(x)", name="merge")
    chain = ["Relu"] * 30 + ["Tanh"] * 30 + ["Neg"] * 10
    body = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(chain))
    result = optimized(f"g (float[4] v0) => (float[4] v70) {{ {body} }}", **only(rise, merge))
    assert ops(result) == ["Relu"] + ["Neg"] * 10 + ["Tanh"] * 30
