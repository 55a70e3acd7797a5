"""Matches that must not be replaced, and the remark that says why."""

import numpy as np
import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons
from tests.optimizer.passes.rules.writing import SHARE_EXP, STACK_SUMS, SUBTRACT_NEGATED, only, rule_text

BRANCH_FEEDS = {"c": np.array(True), "x": np.ones(3, np.float32), "z": np.arange(3, dtype=np.float32)}


def refused(text, rule, reason, **options):
    result = optimized(text, **only(rule), **options)
    assert not result.steps
    assert reason in reasons(result)
    return result


def test_an_interior_value_with_a_user_outside():
    text = """g (float[3] x, float[3] z) => (float[3] y) {
        [neg] n = Neg(z) [add] s = Add(x, n) [mul] y = Mul(s, n) }"""
    miss, notice = refused(text, SUBTRACT_NEGATED, "n is also used by mul, outside the match").remarks
    assert [node.label for node in miss.nodes] == ["neg", "add"]
    assert notice.notice and notice.reason.startswith("subtract_negated applied nowhere; at add, n is also")


def test_an_interior_value_that_is_a_graph_output():
    text = "g (float[3] x) => (float[3] u, float[3] n, float[3] d) { u = Exp(x) n = Neg(x) d = Exp(n) }"
    refused(text, SHARE_EXP, "n is an output of the graph")


def test_an_interior_value_that_is_also_an_input():
    refused("g (float[3] x) => (float[3] y) { n = Neg(x) y = Add(n, n) }", SUBTRACT_NEGATED, "also an input")


def test_an_interior_value_that_a_body_reads():
    text = """g (bool c, float[3] x, float[3] z) => (float[3] y) { n = Neg(z) s = Add(x, n)
        y = If(c) <then_branch = t () => (float[3] a) { [inner] a = Abs(n) },
                   else_branch = e () => (float[3] b) { b = Abs(s) }> }"""
    refused(text, SUBTRACT_NEGATED, "n is also used by inner", feeds=BRANCH_FEEDS)


def test_a_match_across_the_edge_of_a_body():
    text = """g (bool c, float[3] x, float[3] z) => (float[3] y) { [neg] n = Neg(z)
        y = If(c) <then_branch = t () => (float[3] a) { a = Add(x, n) },
                   else_branch = e () => (float[3] b) { b = Abs(x) }> }"""
    refused(text, SUBTRACT_NEGATED, "neg is outside the body", feeds=BRANCH_FEEDS)


def test_a_used_output_that_the_pattern_does_not_name():
    rule = rule_text("(x) => (y)", "y = MaxPool<kernel_shape=[1]>(x)", "y = Identity(x)")
    text = "g (float[1,1,3] x) => (float[1,1,3] y, int64[1,1,3] i) { y, i = MaxPool<kernel_shape=[1]>(x) }"
    refused(text, rule, "i is an output of the graph")


def test_a_match_that_overlaps_one_already_taken():
    rule = rule_text("(x) => (y)", "n = Neg(x) y = Neg(n)", "y = Identity(x)")
    result = optimized(
        "g (float[3] x) => (float[3] y) { a = Neg(x) [second] b = Neg(a) y = Neg(b) }", **only(rule)
    )
    assert ops(result) == ["Identity", "Neg"]
    assert reasons(result) == "it overlaps the match of mine in step 1, which took second"


def test_a_node_that_stays_can_serve_several_matches():
    text = """g (float[3] x) => (float[3] u, float[3] d, float[3] e) {
        u = Exp(x) n = Neg(x) d = Exp(n) m = Neg(x) e = Exp(m) }"""
    result = optimized(text, **only(SHARE_EXP))
    assert (ops(result), result.remarks) == (["Exp", "Reciprocal", "Reciprocal"], [])


@pytest.mark.parametrize(
    "between", ["b = Relu(p)", "r = Relu(p) l = Abs(x) k = Abs(l) j = Abs(k) b = Max(r, j)"]
)
def test_a_replacement_that_would_make_a_cycle(between):
    text = f"g (float[3] x, float[3] a) => (float[3] q) {{ p = Add(x, a) {between} q = Sub(x, b) }}"
    refused(text, STACK_SUMS, "would make a cycle: its input b needs its output p")


def test_a_cycle_through_a_body():
    text = """g (bool c, float[3] x, float[3] z) => (float[3] q) { p = Add(x, z)
        b = If(c) <then_branch = t () => (float[3] t) { t = Abs(p) },
                   else_branch = e () => (float[3] e) { e = Abs(x) }>
        q = Sub(x, b) }"""
    refused(text, STACK_SUMS, "would make a cycle", feeds=BRANCH_FEEDS)


@pytest.mark.parametrize("second", ["b = Relu(p) q = Sub(x, b)", "q = Sub(x, p)"])
def test_an_input_may_need_an_output_where_no_cycle_follows(second):
    rule = rule_text(
        "(x, a, b) => (p, q)", "p = Add(x, a) q = Sub(x, b)", "p = Sum(x, a) n = Neg(b) q = Sum(x, n)"
    )
    result = optimized(
        f"g (float[3] x, float[3] a) => (float[3] q) {{ p = Add(x, a) {second} }}", **only(rule)
    )
    assert "Add" not in ops(result) and "Sub" not in ops(result)


def test_another_element_type():
    rule = rule_text("(x) => (y)", "y = Floor(x)", "y = Cast<to = 7>(x)")
    refused("g (float[3] x) => (float[3] y) { y = Floor(x) }", rule, "y would become int64, not float")


@pytest.mark.parametrize(("small", "large"), [("3", "2,3"), ("1,3", "2,3"), ("1,3", "N,3")])
def test_another_shape(small, large):
    rule = rule_text("(a, b) => (y)", "s = Add(a, b) y = Sub(s, b)", "y = Identity(a)")
    text = f"g (float[{small}] a, float[{large}] b) => (float[{large}] y) {{ s = Add(a, b) y = Sub(s, b) }}"
    refused(text, rule, "y would get the shape")


@pytest.mark.parametrize("wrong", ["y = Transpose(x)", "y = Concat<axis = 0>(x, x)"])
def test_another_dynamic_shape(wrong):
    rule = rule_text("(x) => (y)", "y = Relu(x)", wrong)
    refused("g (float[N,M] x) => (float[N,M] y) { y = Relu(x) }", rule, "y would get the shape")


def test_a_replacement_that_does_not_take_the_element_type():
    rule = rule_text("(a, b) => (y)", "y = Div(a, b)", "r = Reciprocal(b) y = Mul(a, r)")
    text = "g (int64[3] a) => (int64[3] y) { y = Div(a, b) }"
    refused(text, rule, "the new Reciprocal(int64[]) would be invalid", weights={"b": np.array(2)})


def test_a_constant_of_another_type_than_its_neighbour():
    rule = rule_text("(x) => (y)", "y = Add(x, x)", "two = Constant<value_float = 2.0>() y = Mul(x, two)")
    refused(
        "g (double[3] x) => (double[3] y) { y = Add(x, x) }", rule, "Mul(double[3], float[]) would be invalid"
    )


def test_an_operator_that_the_opset_lacks():
    rule = rule_text("(x) => (y)", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "y = Mish(x)")
    text = "g (float[3] x) => (float[3] y) { s = Softplus(x) t = Tanh(s) y = Mul(t, x) }"
    refused(text, rule, "opset 17 has no Mish", opset=17)
    assert ops(optimized(text, **only(rule))) == ["Mish"]


def test_a_domain_that_the_model_does_not_import():
    rule = rule_text("(x) => (y)", "y = Relu(x)", "y = acme.Relu(x)", imports=', "acme" : 1')
    refused("g (float[3] x) => (float[3] y) { y = Relu(x) }", rule, "the model does not import acme 1")


def test_an_operator_to_avoid():
    text = "g (float[3] x, float[3] z) => (float[3] y) { n = Neg(z) y = Add(x, n) }"
    refused(text, SUBTRACT_NEGATED, "--avoid-ops", avoid_ops=["Sub"])


def test_a_pattern_that_nearly_fits_names_the_odd_node():
    rule = rule_text("(x) => (y)", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "y = Mish(x)")
    text = "g (float[3] x) => (float[3] y) { s = Relu(x) t = Tanh(s) y = Mul(t, x) }"
    refused(text, rule, "s comes from Relu, and the rule needs Softplus")


def test_a_skipped_rule_is_silent():
    model = parse("g (float[3] x, float[3] z) => (float[3] y) { n = Neg(z) y = Add(x, n) }")
    result = passlens.optimize(model, skip_rule=["subtract_negated"], **only(SUBTRACT_NEGATED))
    assert (result.steps, result.remarks) == ([], [])
