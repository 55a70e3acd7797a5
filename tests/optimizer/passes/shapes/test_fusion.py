import numpy as np
import pytest

from tests.harness import ops, reasons
from tests.optimizer.passes.shapes.sizing import fused, operand

NUMBERS = {
    **{f"s{k}": np.array(k) for k in range(5)},
    **{f"v{k}": np.array([k]) for k in (*range(5), 96)},
    "rest": np.array([-1]),
}


def fuse(text, **options):
    return fused(text, weights=NUMBERS, **options)


HEADS = """g (float[n,s,8] x) => (float[?,?,?,?] y) {
    shape = Shape(x) a = Gather(shape, s0) b = Gather(shape, s1)
    p = Unsqueeze(a, v0) q = Unsqueeze(b, v0)
    target = Concat<axis=0>(p, q, rest, v4)
    y = Reshape(x, target) }"""

AFFINE = """g (float[batch,h] x) => (int64[3] y) {
    shape = Shape(x) a = Gather(shape, s0) b = Gather(shape, s1)
    c = Mul(b, s2) d = Add(c, s1) e = Add(d, c)
    p = Unsqueeze(a, v0) q = Unsqueeze(e, v0)
    y = Concat<axis=0>(p, q, v96) }"""


def test_a_reshape_target_becomes_a_constant_in_one_step():
    result = fuse(HEADS)
    assert ops(result) == ["Reshape"]
    assert operand(result, "Reshape") == [0, 0, 2, 4]
    (step,) = [step for step in result.steps if step.pass_name == "shapes"]
    assert len(step.removed) == 6


def test_a_step_shows_the_formula_and_the_matrix():
    (step,) = [step for step in fuse(AFFINE).steps if step.pass_name == "shapes"]
    assert len(step.matched) == 9
    assert step.details == {
        "formula": "[batch, 4·h + 1, 96]",
        "matrix": {"columns": ["batch", "h", "1"], "rows": [[1, 0, 0], [0, 4, 1], [0, 0, 96]]},
    }


def test_no_wildcard_is_written_where_an_empty_batch_would_fail():
    text = """g (float[n,h,w] x) => (float[?,?] y) {
        shape = Shape(x) a = Gather(shape, v0) b = Gather(shape, v1) c = Gather(shape, v2)
        area = Mul(b, c) target = Concat<axis=0>(a, area) y = Reshape(x, target) }"""
    assert "Shape" in ops(fuse(text, sizes=[{}, {"n": 0}]))


def test_one_dynamic_size_becomes_the_wildcard():
    text = """g (float[n,h,4] x) => (float[?,?] y) {
        shape = Shape(x) a = Gather(shape, v0) b = Gather(shape, v1)
        rows = Mul(a, b) target = Concat<axis=0>(rows, v4) y = Reshape(x, target) }"""
    assert operand(fuse(text, sizes=[{}, {"n": 0}]), "Reshape") == [-1, 4]


def test_fixed_sizes_fold_and_scalars_stay_scalars():
    text = "g (float[n,6] x) => (int64 y) { s = Shape(x) a = Gather(s, s1) y = Div(a, s4) }"
    assert "Shape" not in ops(fuse(text))


def test_an_inexact_division_is_not_undone():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) half = Div(s, v2) y = Mul(half, v2) }"
    assert ops(fuse(text, sizes=[{"w": 4}, {"w": 5}])) == ["Shape", "Div", "Mul"]


def test_an_exact_division_is():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) more = Mul(s, v4) y = Div(more, v2) }"
    assert ops(fuse(text)) == ["Shape", "Mul"]


def test_a_ceiling_through_float_becomes_integer_arithmetic():
    text = """g (float[w] x) => (int64[1] y) <float seven = {7}> {
        s = Shape(x) f = Cast<to=1>(s) q = Div(f, seven) c = Ceil(q) y = Cast<to=7>(c) }"""
    assert ops(fuse(text, sizes=[{"w": w} for w in (0, 7, 8)])) == ["Shape", "Add", "Div"]


def test_float_arithmetic_that_rounds_stays():
    text = """g (float[w] x) => (int64[1] y) <float share = {0.7}> {
        s = Shape(x) f = Cast<to=1>(s) q = Mul(f, share) y = Cast<to=7>(q) }"""
    assert ops(fuse(text, sizes=[{"w": 10}, {"w": 90}])) == ["Shape", "Cast", "Mul", "Cast"]


def test_a_cast_that_can_overflow_stays():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) b = Cast<to=3>(s) y = Cast<to=7>(b) }"
    assert ops(fuse(text, sizes=[{"w": 300}])) == ["Shape", "Cast", "Cast"]


def test_each_size_is_computed_once():
    text = """g (float[n,w] x) => (float[?] y, float[?] z) {
        r = Relu(x) e = Exp(r)
        a = Shape<start=1>(r) b = Add(a, a) y = ConstantOfShape(b)
        c = Shape(e) d = Gather(c, v1) f = Mul(v2, d) z = ConstantOfShape<value=float[1]{1}>(f) }"""
    assert ops(fuse(text)) == ["Shape", "Mul", "ConstantOfShape", "ConstantOfShape"]


def test_the_idiom_before_expand():
    text = """g (float[n,1,w] x) => (float[?,?,?] y) {
        s = Shape<end=1>(x) wish = Concat<axis=0>(s, v3, rest)
        count = Shape(wish) ones = ConstantOfShape<value=int64[1]{1}>(count) flags = Mul(ones, rest)
        same = Equal(wish, flags) target = Where(same, ones, wish) y = Expand(x, target) }"""
    result = fuse(text)
    assert (ops(result), operand(result, "Expand")) == (["Expand"], [1, 3, 1])


def test_the_idiom_before_pad():
    text = """g (float[n,w] x) => (float[?,?] y)
        <int64[2] pairs = {-1, 2}, int64[2] none = {0, 0}, int64[1] front = {-9223372036854775807}> {
        s = Shape<start=1>(x) odd = Mod(s, v2) given = Concat<axis=0>(v0, odd, none)
        a = Reshape(given, pairs) b = Slice(a, rest, front, v0, rest) c = Transpose<perm=[1,0]>(b)
        pads = Reshape(c, rest) y = Pad(x, pads) }"""
    assert ops(fuse(text)) == ["Shape", "Mod", "Concat", "Pad"]


def test_a_slice_up_to_the_size_has_a_constant_end():
    text = "g (float[n,w] x) => (float[?,?] y) { s = Shape<start=1>(x) y = Slice(x, v1, s, v1) }"
    assert ops(fuse(text)) == ["Slice"]


def test_a_slice_end_that_can_turn_negative_stays():
    text = (
        "g (float[n,w] x) => (float[?,?] y) { s = Shape<start=1>(x) e = Sub(s, v3) y = Slice(x, v0, e, v1) }"
    )
    assert "Sub" in ops(fuse(text, sizes=[{"w": 2}, {"w": 7}]))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_by_whole_factors_takes_scales(mode):
    text = f"""g (float[n,2,h,w] x) => (float[?,?,?,?] y) <int64[4] factors = {{1, 1, 2, 3}}> {{
        s = Shape(x) sizes = Mul(s, factors) y = Resize<mode="{mode}">(x, , , sizes) }}"""
    result = fuse(text)
    assert (ops(result), operand(result, "Resize", 2)) == (["Resize"], [1, 1, 2, 3])


@pytest.mark.parametrize("reader", ["Shape", "Shape<start=-1>", "Size"])
def test_no_size_is_read_from_a_transpose(reader):
    output = "int64" if reader == "Size" else "int64[?]"
    text = f"g (float[n,w] x) => ({output} y) {{ found = NonZero(x) t = Transpose(found) y = {reader}(t) }}"
    assert "Transpose" not in ops(fuse(text))


def test_a_size_that_depends_on_data_is_still_read():
    text = """g (float[n] x) => (int64[1] y) {
        r = Relu(x) found = NonZero(r) s = Shape(found) c = Gather(s, v1) y = Add(c, c) }"""
    assert {"NonZero", "Shape"} <= set(ops(fuse(text)))


def test_a_size_from_one_branch_is_not_used_in_the_other():
    text = """g (float[n,w] x, bool c) => (int64[1] y) { y = If(c) <
        then_branch = a () => (int64[1] p) {
            s = Shape(x) i = Gather(s, v1) j = Add(i, i) p = Add(j, i) },
        else_branch = b () => (int64[1] q) {
            t = Shape(x) k = Gather(t, v1) l = Mul(k, v4) q = Sub(l, k) } > }"""
    for condition in (True, False):
        result = fuse(text, feeds={"x": np.zeros((2, 5), np.float32), "c": np.array(condition)})
    assert sum(node.op == "Mul" for node in result.trace.graph.nodes()) == 2


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_older_opsets(opset):
    text = """g (float[n,w] x) => (int64[2] y) {
        s = Shape(x) a = Gather(s, v0) b = Gather(s, v1) c = Add(b, b) d = Sub(c, b)
        y = Concat<axis=0>(d, a) }"""
    assert ops(fuse(text, opset=opset)) == ["Shape", "Gather"]


def test_avoided_operators_are_not_created():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) a = Add(s, s) y = Add(a, s) }"
    assert ops(fuse(text)) == ["Shape", "Mul"]
    assert ops(fuse(text, avoid_ops=["Mul"])) == ["Shape", "Add", "Add"]


def test_shape_op_is_one_node_with_the_matrix():
    result = fuse(AFFINE, shape_op=True)
    (node,) = result.trace.graph.nodes()
    assert node.attrs["matrix"].numpy().tolist() == [[1, 0, 0], [0, 4, 1], [0, 0, 96]]
    assert [function.name for function in result.model.functions] == ["AffineShape"]


def test_shape_op_reads_several_tensors_and_keeps_scalars_and_types():
    text = """g (float[n] x, float[3,m] z) => (int32 y) {
        a = Size(x) b = Size(z) c = Sub(a, b) y = Cast<to=6>(c) }"""
    assert ops(fuse(text, shape_op=True)) == ["AffineShape2"]


def test_shape_op_leaves_a_division_outside():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) a = Add(s, v3) y = Div(a, v4) }"
    assert ops(fuse(text, shape_op=True)) == ["AffineShape", "Div"]


def test_shape_op_needs_a_matmul_of_integers():
    text = "g (float[w] x) => (int64[1] y) { s = Shape(x) y = Add(s, v3) }"
    assert "no MatMul of integers" in reasons(fuse(text, opset=8, shape_op=True))


def test_a_product_of_sums_is_not_multiplied_out():
    text = """g (float[h] x, float[w] z) => (int64[1] y) {
        a = Shape(x) b = Shape(z) c = Add(a, v3) d = Add(b, v4) e = Mul(c, d) f = Add(e, a) y = Sub(f, a) }"""
    assert sorted(ops(fuse(text))) == ["Add", "Add", "Mul", "Shape", "Shape"]
