"""What a pattern matches."""

import numpy as np
import pytest

import passlens
from tests.harness import attribute, ops, optimized, parse, reasons
from tests.optimizer.passes.rules.writing import LOG_SOFTMAX, SHARE_EXP, SUBTRACT_NEGATED, only, rule_text

SQUARE = rule_text("(x) => (y)", "two = Constant<value = float {2}>() y = Pow(x, two)", "y = Mul(x, x)")


def graph(body, inputs="float[2,3] x, float[2,3] z", outputs="float[2,3] y"):
    return f"g ({inputs}) => ({outputs}) {{ {body} }}"


@pytest.mark.parametrize("operands", ["x, n", "n, x"])
def test_commutative_operands_match_in_either_order(operands):
    result = optimized(graph(f"[neg] n = Neg(z) [add] y = Add({operands})"), **only(SUBTRACT_NEGATED))
    assert ops(result) == ["Sub"]
    (step,) = result.steps
    assert (step.pass_name, step.rule) == ("rules", "subtract_negated")
    assert step.summary == "Replace neg and add with Sub."
    assert sorted(node.label for node in step.removed) == ["add", "neg"]


def test_other_operands_keep_their_order():
    rule = rule_text("(a, b) => (y)", "n = Neg(b) y = Sub(a, n)", "y = Add(a, b)")
    assert not optimized(graph("n = Neg(z) y = Sub(n, x)"), **only(rule)).steps


def test_tries_the_other_order_when_the_first_is_refused():
    text = graph("a = Neg(x) b = Neg(z) y = Add(a, b)", outputs="float[2,3] y, float[2,3] b")
    result = optimized(text, **only(SUBTRACT_NEGATED))
    assert ops(result) == ["Neg", "Sub"]
    assert not result.remarks


@pytest.mark.parametrize(("written", "axis"), [("<axis = 0>", 0), ("", -1)])
def test_a_bound_attribute_is_reused(written, axis):
    result = optimized(graph(f"p = Softmax{written}(x) y = Log(p)"), **only(LOG_SOFTMAX))
    assert (ops(result), attribute(result, "axis")) == (["LogSoftmax"], axis)


@pytest.mark.parametrize(("second", "steps"), [(0, 1), (-2, 1), (1, 0)])
def test_an_attribute_bound_twice_must_be_equal(second, steps):
    rule = rule_text(
        "<k> (x) => (y)", "p = Hardmax<axis=@k>(x) y = Hardmax<axis=@k>(p)", "y = Hardmax<axis=@k>(x)"
    )
    result = optimized(graph(f"p = Hardmax<axis=0>(x) y = Hardmax<axis={second}>(p)"), **only(rule))
    assert len(result.steps) == steps


@pytest.mark.parametrize(
    ("in_rule", "in_model", "reason"),
    [
        ("", "<alpha = 0.01>", ""),
        ("<alpha = 0.01>", "", ""),
        ("<alpha = 1>", "<alpha = 1.0>", ""),
        ("", "<alpha = 0.2>", "leaky has alpha = 0.2, not 0.01"),
        ("<alpha = 0.2>", "", "leaky has alpha = 0.01, not 0.2"),
    ],
)
def test_an_omitted_attribute_equals_its_default(in_rule, in_model, reason):
    rule = rule_text("(x) => (y)", f"l = LeakyRelu{in_rule}(x) y = Relu(l)", "y = Relu(x)")
    result = optimized(graph(f"[leaky] l = LeakyRelu{in_model}(x) y = Relu(l)"), **only(rule))
    assert len(result.steps) == (not reason)
    assert reason in reasons(result)


@pytest.mark.parametrize(
    ("attributes", "steps"),
    [
        ("kernel_shape=[2,2], strides=[1,1], pads=[0,0,0,0], dilations=[1,1], group=1", 1),
        ("strides=[2,1]", 0),
    ],
)
def test_defaults_that_onnx_gives_in_words_count_too(attributes, steps):
    rule = rule_text("(x, w) => (y)", "n = Neg(x) c = Conv(n, w) y = Neg(c)", "y = Conv(x, w)")
    text = graph(
        f"n = Neg(x) c = Conv<{attributes}>(n, w) y = Neg(c)", "float[1,2,5,5] x", "float[1,3,H,W] y"
    )
    assert len(optimized(text, weights={"w": (3, 2, 2, 2)}, **only(rule)).steps) == steps


def test_an_omitted_perm_reverses():
    rule = rule_text("(x) => (y)", "t = Transpose<perm=[1,0]>(x) y = Transpose(t)", "y = Identity(x)")
    result = optimized(graph("t = Transpose(x) y = Transpose<perm=[1,0]>(t)"), **only(rule))
    assert ops(result) == ["Identity"]


@pytest.mark.parametrize("constant", ["value = float {2}", "value_float = 2.0", "value = float[1,1] {2}"])
def test_constants_match_by_value(constant):
    assert ops(optimized(graph(f"c = Constant<{constant}>() y = Pow(x, c)"), **only(SQUARE))) == ["Mul"]


def test_a_constant_may_be_a_shared_initializer_of_another_float_type():
    text = graph("p = Pow(x, c) y = Add(p, c)", "double[3] x", "double[3] y")
    assert ops(optimized(text, weights={"c": np.array(2.0)}, **only(SQUARE))) == ["Mul", "Add"]


@pytest.mark.parametrize(
    ("constant", "shape", "reason"),
    [
        ("float {3}", "2,3", "reads the constant 3, not 2"),
        ("float {2.000001}", "2,3", "reads the constant 2.000001, not 2"),
        ("int64 {2}", "2,3", "reads the constant int64 2, not 2"),
        ("float[1,1,1] {2}", "1,2,3", "reads the constant [[[2]]], not 2"),
    ],
)
def test_another_constant_is_a_near_miss(constant, shape, reason):
    text = graph(f"c = Constant<value = {constant}>() y = Pow(x, c)", outputs=f"float[{shape}] y")
    result = optimized(text, **only(SQUARE))
    assert not result.steps
    assert reason in reasons(result)


def test_an_initializer_that_callers_can_override_is_no_constant():
    text = graph("y = Pow(x, c)", "float[2,3] x, float c")
    result = optimized(text, weights={"c": np.array(2, np.float32)}, **only(SQUARE))
    assert not result.steps
    assert "reads c, which is no constant" in reasons(result)


def test_a_constant_can_be_bound_and_become_an_attribute():
    rule = rule_text(
        "<slope> (x) => (y)",
        "s = Constant<value_float: float = @slope>() y = PRelu(x, s)",
        "y = LeakyRelu<alpha: float = @slope>(x)",
    )
    result = optimized(graph("y = PRelu(x, s)"), weights={"s": np.array(0.25, np.float32)}, **only(rule))
    assert (ops(result), attribute(result, "alpha")) == (["LeakyRelu"], 0.25)
    assert not optimized(graph("y = PRelu(x, s)"), weights={"s": (3,)}, **only(rule)).steps


@pytest.mark.parametrize(("other", "steps"), [("x", 1), ("z", 0)])
def test_an_input_used_twice_is_one_value(other, steps):
    rule = rule_text("(a) => (y)", "n = Neg(a) y = Max(a, n)", "y = Abs(a)")
    result = optimized(graph(f"n = Neg(x) y = Max(n, {other})"), **only(rule))
    assert len(result.steps) == steps
    assert steps or "a would have to be both z and x" in reasons(result)


@pytest.mark.parametrize("body", ["u = Exp(x) n = Neg(x) d = Exp(n)", "n = Neg(x) d = Exp(n) u = Exp(x)"])
def test_two_heads_and_two_outputs(body):
    text = graph(body.replace("u =", "[up] u ="), outputs="float[2,3] u, float[2,3] d")
    result = optimized(text, **only(SHARE_EXP))
    assert ops(result) == ["Exp", "Reciprocal"]
    assert result.model.graph.node[0].name == "up"
    assert [node.op for node in result.steps[0].added] == ["Reciprocal"]


def test_heads_on_different_values_do_not_match():
    text = graph("u = Exp(z) n = Neg(x) d = Exp(n)", outputs="float[2,3] u, float[2,3] d")
    assert not optimized(text, **only(SHARE_EXP)).steps


def test_parts_that_share_nothing():
    rule = rule_text(
        "(a, b) => (p, q)",
        "p = Relu(a) q = Abs(b)",
        "m = Abs(a) s = Add(a, m) h = Constant<value_float = 0.5>() p = Mul(s, h) n = Neg(b) q = Max(b, n)",
    )
    result = optimized(graph("p = Relu(x) q = Abs(z) y = Add(p, q)"), **only(rule))
    assert len(result.steps) == 1


def test_an_output_that_the_pattern_also_reads():
    rule = rule_text("(x) => (r, y)", "r = Relu(x) y = Abs(r)", "r = Relu(x) y = Identity(r)")
    text = graph("r = Relu(x) y = Abs(r)", outputs="float[2,3] r, float[2,3] y")
    assert ops(optimized(text, **only(rule))) == ["Relu", "Identity"]


def test_a_replacement_may_be_empty():
    rule = rule_text("(x) => (y)", "n = Neg(x) y = Neg(n)", "").replace("(y) {\n  \n", "(x) {\n")
    assert ops(optimized(graph("a = Neg(x) b = Neg(a) y = Abs(b)"), **only(rule))) == ["Abs"]


def test_the_number_of_parts_of_a_split_must_agree():
    rule = rule_text("(x, s) => (y)", "a, b = Split(x, s) y = Concat<axis=0>(a, b)", "y = Identity(x)")
    text = graph("a, b, c = Split(x, s) y = Concat<axis=0>(a, b)", "float[3] x", "float[2] y")
    assert not optimized(text, weights={"s": np.array([1, 1, 1])}, **only(rule)).steps


def test_types_in_the_signature_narrow_the_match():
    rule = rule_text("(float[N,N] x) => (y)", "r = Relu(x) y = Abs(r)", "y = Relu(x)")
    for kind, reason in [
        ("float[3,3]", ""),
        ("float[2,3]", "not [N, N]"),
        ("double[3,3]", "double, not float"),
    ]:
        result = optimized(graph("r = Relu(x) y = Abs(r)", f"{kind} x", f"{kind} y"), **only(rule))
        assert len(result.steps) == (not reason)
        assert reason in reasons(result)


def test_matches_inside_a_body():
    text = """g (bool c, float[3] x, float[3] z) => (float[3] y) {
        y = If(c) <then_branch = t () => (float[3] a) { n = Neg(z) a = Add(x, n) },
                   else_branch = e () => (float[3] b) { b = Abs(x) }> }"""
    feeds = {"c": np.array(True), "x": np.ones(3, np.float32), "z": np.arange(3, dtype=np.float32)}
    result = optimized(text, feeds=feeds, **only(SUBTRACT_NEGATED))
    assert [node.op_type for node in attribute(result, "then_branch").node] == ["Sub"]


def test_domains_must_agree():
    model = parse(
        '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>'
        + graph("n = com.microsoft.Neg(z) a = Add(x, n) y = com.microsoft.Gelu(a)")
    )
    foreign = rule_text(
        "(x) => (y)",
        "y = com.microsoft.Gelu(x)",
        "y = com.microsoft.FastGelu(x)",
        imports=', "com.microsoft" : 1',
    )
    result = passlens.optimize(model, **only(SUBTRACT_NEGATED, foreign))
    assert ops(result) == ["Neg", "Add", "FastGelu"]
    result = passlens.optimize(model, **only(foreign.replace(": 1]", ": 2]")))
    assert "the model has version 1 of com.microsoft, and the rule 2" in reasons(result)


def test_user_rules_go_before_the_built_in_passes():
    rule = rule_text("(x) => (y)", "i = Identity(x) y = Relu(i)", "a = Abs(x) m = Min(x, a) y = Relu(m)")
    result = optimized(graph("i = Identity(x) y = Relu(i)"), rules=only(rule)["rules"])
    assert result.steps[0].rule == "mine"


def test_a_rule_sees_what_a_built_in_pass_uncovers():
    result = optimized(
        graph("n = Neg(z) i = Identity(n) y = Add(x, i)"), rules=only(SUBTRACT_NEGATED)["rules"]
    )
    assert ops(result) == ["Sub"]


@pytest.mark.parametrize(("first", "second"), [("?,3", "?,3"), ("N,3", "M,3"), ("N,1", "1,M"), ("", "N")])
@pytest.mark.parametrize("operands", ["x, n", "n, x"])
def test_sizes_that_are_not_known_do_not_stand_in_the_way(first, second, operands):
    text = graph(f"n = Neg(z) y = Add({operands})", f"float[{first}] x, float[{second}] z", "float[] y")
    assert ops(passlens.optimize(parse(text), **only(SUBTRACT_NEGATED))) == ["Sub"]


def test_a_near_miss_is_told_in_the_order_of_operands_that_comes_closest():
    rule = rule_text("(x) => (y)", "two = Constant<value_float = 2.0>() y = Mul(x, two)", "y = Add(x, x)")
    result = optimized(graph("c = Constant<value_float = 3.0>() y = Mul(c, x)"), **only(rule))
    assert "reads the constant 3, not 2" in reasons(result)
