import numpy as np
import pytest

from tests.harness import ops, optimized, reasons


def cleaned(body, constants="", shape="n,3,4", result="?,?,?", **options):
    text = f"g (float[{shape}] x) => (float[{result}] y) <{constants or 'float unused = {0}'}>"
    return optimized(f"{text} {{ {body} \n y = Abs(t) }}", passes=["cleanup"], **options)


@pytest.mark.parametrize(
    ("body", "constants", "opset"),
    [
        ("t = Identity(x)", "", 18),
        ("t = Dropout<ratio=0.5>(x)", "", 7),
        ("t, mask = Dropout(x, r, no)", "float r = {0.5}, bool no = {0}", 18),
        ("t = Cast<to=1>(x)", "", 18),
        ("t = CastLike(x, c)", "float c = {1}", 18),
        ("t = Reshape(x, s)", "int64[3] s = {0, 3, 4}", 18),
        ("t = Reshape(x, s)", "int64[3] s = {-1, 3, 4}", 18),
        ("t = Expand(x, s)", "int64[2] s = {1, 4}", 18),
        ("t = Tile(x, s)", "int64[3] s = {1, 1, 1}", 18),
        ("t = Slice<starts=[0], ends=[9], axes=[1]>(x)", "", 9),
        ("t = Slice(x, a, b)", "int64[1] a = {0}, int64[1] b = {9223372036854775807}", 18),
        ("t = Gather<axis=1>(x, i)", "int64[3] i = {0, 1, 2}", 18),
        ("t = Pad<pads=[0,0,0,0,0,0]>(x)", "", 10),
        ('t = Pad<mode="edge">(x, p)', "int64[6] p = {0, 0, 0, 0, 0, 0}", 18),
        ("t = Concat<axis=1>(x)", "", 18),
        ("t = Concat<axis=1>(e, x)", "float[2,0,4] e = {}", 18),
        ("t = Sum(x)", "", 18),
        ("t = Split<axis=1>(x)", "", 13),
        ("t = MaxPool<kernel_shape=[1]>(x)", "", 18),
        ("t = ReduceSum<noop_with_empty_axes=1>(x)", "", 18),
        ("t = Resize(x, , s)", "float[3] s = {1, 1, 1}", 18),
        ("t = Upsample<scales=[1.0, 1.0, 1.0]>(x)", "", 7),
        ("t = Where(c, x, z)", "bool[4] c = {1, 1, 1, 1}, float z = {0}", 18),
    ],
)
def test_drops_what_does_nothing(body, constants, opset):
    sizes = [{"n": 2}] if "[2,0,4]" in constants else None
    assert ops(cleaned(body, constants, opset=opset, sizes=sizes)) == ["Abs"]


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("t = Reshape(x, s)", "int64[3] s = {0, 4, 3}"),
        ("t = Tile(x, s)", "int64[3] s = {2, 1, 1}"),
        ("t = Slice(x, a, b)", "int64[1] a = {0}, int64[1] b = {2}"),
        ("t = Slice(x, a, b, a, a)", "int64[1] a = {-1}, int64[1] b = {-9}"),
        ("t = Gather<axis=1>(x, i)", "int64[3] i = {0, 2, 1}"),
        ("t = Pad(x, p)", "int64[6] p = {0, 1, 0, 0, -1, 0}"),
        ("t = Concat<axis=1>(x, x)", ""),
        ("t = MaxPool<kernel_shape=[1], strides=[2]>(x)", ""),
        ("t = ReduceSum(x)", ""),
        ("t = ReduceL1(x, a)", "int64[1] a = {1}"),
        ("t = Resize(x, , s)", "float[3] s = {1, 1, 1.2}"),
        ("t = Where(c, x, z)", "bool[4] c = {1, 0, 1, 1}, float z = {0}"),
        ("t = Where(c, x, z)", "bool[4] c = {0, 0, 0, 0}, float z = {0}"),
    ],
)
def test_keeps_what_only_looks_idle(body, constants):
    assert len(ops(cleaned(body, constants))) == 2


def test_drops_a_reduction_over_axes_of_size_one():
    assert ops(cleaned("t = ReduceMean(x, a)", "int64[1] a = {-2}", shape="n,1,4")) == ["Abs"]


def test_keeps_an_expand_that_may_grow_an_unknown_size():
    result = cleaned("t = Expand(x, s)", "int64[3] s = {2, 3, 4}", sizes=[{"n": 1}, {"n": 2}])
    assert ops(result) == ["Expand", "Abs"]


def test_keeps_a_dropout_that_may_train():
    result = optimized(
        "g (float[4] x, bool on) => (float[4] y) <float r = {0.5}> { y = Dropout(x, r, on) }",
        feeds={"x": np.ones(4, np.float32), "on": np.array(False)},
    )
    assert ops(result) == ["Dropout"]
    assert "training_mode" in reasons(result)


def test_keeps_a_dropout_whose_mask_is_read():
    result = optimized("g (float[4] x) => (float[4] y, bool[4] m) { y, m = Dropout(x) }")
    assert "mask is read" in reasons(result)


def test_keeps_the_identities_that_outputs_need():
    result = optimized("""
        g (float[4] x) => (float[4] a, float[4] b, float[4] c) {
            a = Identity(x)
            t = Abs(x)
            b = Identity(t)
            c = Identity(t)
        }""")
    assert sorted(ops(result)) == ["Abs", "Identity", "Identity"]
    assert [output.name for output in result.model.graph.output] == ["a", "b", "c"]


def test_removes_dead_nodes_in_one_step_and_inside_bodies():
    result = optimized(
        """
        g (float[4] x, bool c) => (float[4] y) {
            a = Exp(x)
            b = Sin(a)
            kept = Cos(x)
            y = If(c) <
                then_branch = one () => (float[4] p) { dead = Tanh(a)  p = Abs(kept) },
                else_branch = two () => (float[4] q) { q = Neg(x) }>
        }""",
        passes=["cleanup"],
    )
    assert ops(result) == ["Cos", "If"]
    assert [step.rule for step in result.steps] == ["remove_dead_nodes"]


def test_many_idle_nodes_of_one_operator_are_one_step():
    body = " ".join(f"t{i + 1} = Identity(t{i})" for i in range(50))
    result = cleaned(f"t0 = Exp(x) {body} t = Cast<to=1>(t50)")
    assert ops(result) == ["Exp", "Abs"]
    assert [len(step.removed) for step in result.steps] == [50, 1]
