import itertools

import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

TYPES = {"float": "f4", "float16": "f2", "double": "f8", "int64": "i8", "uint8": "u1"}
ODD = [np.nan, np.inf, -np.inf, -3, 0, 0.5, 2, 7]


def bounded(body, kind="float", opset=18, x=ODD, out="[8]", **bounds):
    weights = {name: np.array(bound, TYPES[kind]) for name, bound in ({"l": 1, "h": 6} | bounds).items()}
    text = f"g ({kind}[8] x) => ({kind}{out} y) {{ {body} }}"
    return optimized(text, opset=opset, weights=weights, feeds={"x": np.array(x, TYPES[kind])}, atol=0)


STEPS = ["Max({}, l)", "Min(h, {})", "Min({}, h, m)", "Max({}, h)", "Min({}, l)", "Relu({})", "Clip({}, l)"]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(STEPS, 2)))
def test_two_bounds_are_one_node(first, second):
    assert len(ops(bounded(f"a = {first.format('x')} y = {second.format('a')}", m=[4]))) == 1


@pytest.mark.parametrize(("kind", "opset"), [("float", 9), ("float", 11), ("float16", 13), ("double", 12)])
def test_min_and_max_are_a_clip(kind, opset):
    assert ops(bounded("a = Min(x, h) y = Max(a, l)", kind, opset)) == ["Clip"]


def test_large_integers_stay_exact():
    result = bounded("a = Min(x, h) y = Max(a, l)", "int64", x=np.arange(8) + 2**60, h=2**60 + 3)
    assert ops(result) == ["Clip"]


@pytest.mark.parametrize("change", [{"h": [[6]], "out": "[1,8]"}, {"h": np.nan}, {"h": range(8)}])
def test_only_plain_scalars_are_bounds(change):
    assert ops(bounded("a = Min(x, h) y = Max(a, l)", **change)) == ["Min", "Max"]


def test_needs_a_kernel():
    assert "no Clip for float64" in reasons(bounded("a = Min(x, h) y = Max(a, l)", "double", 11))


def test_keeps_the_sign_of_a_zero_that_is_divided_by():
    result = bounded("a = Max(x, l) b = Min(a, h) y = Reciprocal(b)", x=[-0.0] * 8, l=0)
    assert "another sign" in reasons(result, "fuse_clip")


@pytest.mark.parametrize(
    ("clip", "case"),
    [
        ("Clip(x, l, h)", {"l": -np.inf, "h": np.inf, "kind": "float16"}),
        ("Clip(x, l)", {"x": range(8), "l": 0, "kind": "uint8"}),
    ],
)
def test_a_clip_without_bounds_goes(clip, case):
    assert ops(bounded(f"a = {clip} y = Abs(a)", **case)) == ["Abs"]


@pytest.mark.parametrize("opset", [9, 18])
def test_a_clip_of_finite_values_goes(opset):
    assert "Clip" not in ops(bounded("t = Tanh(x) m = Neg(t) a = Clip(m) y = Abs(a)", opset=opset))


@pytest.mark.parametrize("kind", ["float", "float16"])
@pytest.mark.parametrize("source", ["Log(x)", "Max(t, l)", "Mul(x, x)", "Identity(x)", "Add(x, t)"])
def test_a_clip_that_makes_infinities_finite_stays(source, kind):
    result = bounded(f"t = Tanh(x) a = {source} b = Neg(a) y = Clip(b)", kind, l=np.inf)
    assert "makes infinities finite" in reasons(result, "drop_unbounded_clip")
