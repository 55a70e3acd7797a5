from functools import partial

import passlens
from tests.harness import ops, optimized, parse

cleaned = partial(optimized, passes=["cleanup"], every_step=True)


def test_a_repeated_stretch_is_one_step():
    result = cleaned("""
        g (float[2,3] x, float[2,3] w) => (float[2,3] y) {
            a = Add(x, w)
            b = Add(w, x)
            c = Softmax(a)
            d = Softmax<axis=-1>(b)
            y = Mul(c, d)
        }""")
    assert ops(result) == ["Add", "Softmax", "Mul"]
    assert len(result.steps) == 1


def test_keeps_nodes_that_differ_in_order_or_attributes():
    result = cleaned("""
        g (float[3,3] x, float[3,3] w) => (float[3,3] y) {
            a = Sub(x, w)
            b = Sub(w, x)
            c = Softmax<axis=0>(a)
            d = Softmax<axis=1>(a)
            y = Sum(b, c, d)
        }""")
    assert not result.steps


def test_two_equal_outputs_keep_their_names():
    result = cleaned("g (float[2] x) => (float[2] y, float[2] z) { y = Exp(x)  z = Exp(x) }")
    assert ops(result) == ["Exp", "Identity"]


def test_never_merges_random_or_foreign_operators():
    model = parse("""
        <ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[4] x) => (float[4] y) <float r = {0.5}, bool on = {1}> {
            a = RandomUniformLike(x)
            b = RandomUniformLike(x)
            c = Dropout(x, r, on)
            d = Dropout(x, r, on)
            e = own.Abs(x)
            f = own.Abs(x)
            y = Sum(a, b, c, d, e, f)
        }""")
    assert not passlens.optimize(model).steps


def test_a_body_reads_the_outer_result_but_not_that_of_the_other_branch():
    result = cleaned("""
        g (float[4] x, bool c) => (float[4] y, float[4] e) {
            e = Exp(x)
            y = If(c) <
                then_branch = one () => (float[4] p) { a = Exp(x)  b = Sin(x)  p = Add(a, b) },
                else_branch = two () => (float[4] q) { s = Sin(x)  q = Abs(s) }>
        }""")
    branches = result.model.graph.node[1].attribute
    assert [[node.op_type for node in a.g.node] for a in branches] == [["Sin", "Add"], ["Sin", "Abs"]]


def test_a_wide_fan_out_is_one_step():
    names = [f"t{i}" for i in range(500)]
    body = " ".join(f"{name} = Exp(x)" for name in names)
    result = cleaned(f"g (float[2] x) => (float[2] y) {{ {body} y = Max({', '.join(names)}) }}")
    assert ops(result) == ["Exp", "Max"]
    assert len(result.steps) == 1


def test_equal_sequences_that_are_outputs_need_no_identity():
    result = optimized(
        """g (float[2] x) => (seq(float[2]) a, seq(float[2]) b) {
            a = SequenceConstruct(x)  b = SequenceConstruct(x) }""",
        opset=11,
    )
    assert ops(result) == ["SequenceConstruct"] * 2
