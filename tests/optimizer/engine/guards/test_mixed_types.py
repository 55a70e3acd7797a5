import numpy as np

import passlens
from tests.harness import ops, optimized, reasons


def test_a_new_node_may_not_give_one_type_parameter_two_types():
    @passlens.rule("Neg")
    def times_minus_one(node, rewriter):
        """Its constant is a double."""
        rewriter.replace(node, rewriter.add("Mul", node.input(0), rewriter.constant(np.float64(-1))))

    result = optimized("g (float[2] x) => (float[2] y) { y = Neg(x) }", rules=[times_minus_one])
    assert ops(result) == ["Neg"]
    assert "a Mul that mixes float32 and float64" in reasons(result)


def test_a_copied_loop_may_carry_values_of_several_types():
    text = """g (float[2] x, int64[2] n) => (float[2] y) <bool yes = {1}, int64 twice = {2}> {
        y = If<else_branch = e () => (float[2] q) { q = Neg(x) }, then_branch = t () => (float[2] p) {
            p, m = Loop<body = b (int64 i, bool go, float[2] u, int64[2] v)
                => (bool on, float[2] a, int64[2] c) {
                on = Identity(go)  a = Add(u, u)  c = Add(v, v) }>(twice, yes, x, n) }>(yes) }"""
    assert ops(optimized(text)) == ["Loop"]
