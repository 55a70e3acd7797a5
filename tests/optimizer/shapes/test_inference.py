import numpy as np
import pytest

from optimizer.ir.dims import nominal
from optimizer.shapes.inference import infer_graph
from tests.harness import parse, random_feeds
from tests.optimizer.passes.shapes.sizing import assert_true_to_runtime, inferred, shape_text

WEIGHTS = {
    "k": (8, 3, 4, 4),
    "m": (5, 7),
    "two": np.array([2]),
    "scales": np.array([1, 1, 2, 0.5], np.float32),
}


def checked(text, opset=18, weights=None, **sizes):
    model = parse(text, opset, weights)
    graph = inferred(model)
    for grown in (0, 3):
        feeds = random_feeds(model, {name: size + grown for name, size in sizes.items()})
        assert assert_true_to_runtime(model, graph, feeds)
    return graph


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Conv<strides=[4,4]>(x, k)", "[n, 8, h/4, w/4]"),
        ("y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", "[n, 3, (h + 1)/2, (w + 1)/2]"),
        ("y = Resize(x, , scales)", "[n, 3, 2·h, w/2]"),
        ("y = Flatten(x)", "[n, 3·h·w]"),
        ("t = Constant<value_ints=[0,0,-1]>() y = Reshape(x, t)", "[n, 3, h·w]"),
        ("y = Concat<axis=-1>(x, x)", "[n, 3, h, 2·w]"),
        ("a = Constant<value_ints=[0]>() y = Slice(x, a, two, two)", "[n, 3, min(h, 2), w]"),
        ("c = Size(x) z = Constant<value_int=0>() d = Constant<value_int=3>() y = Range(z, c, d)", "[n·h·w]"),
        ("s = Shape<start=2>(x) o = Constant<value_floats=[1.0]>() y = Expand(o, s)", "[h, w]"),
        ('y = Einsum<equation="...hw,...vw->...hv">(x, x)', "[n, 3, h, h]"),
        ("y = NonZero(x)", "[4, ?1]"),
        ("y = Det(m4) m4 = MatMul(x, t) t = Transpose<perm=[0,1,3,2]>(x)", "[n, 3]"),
    ],
)
def test_sizes_are_formulas_over_the_inputs(body, shape):
    graph = checked(f"g (float[n,3,h,w] x) => (y) {{ {body} }}", weights=WEIGHTS, n=2, h=9, w=12)
    assert shape_text(graph, "y") == shape


def test_old_opsets_keep_arguments_in_attributes():
    text = """g (float[n,3,h] x) => (y) {
        a = Slice<starts=[1], ends=[3], axes=[1]>(x)
        b = Unsqueeze<axes=[0]>(a)
        c = Pad<pads=[0,0,0,1,0,0,0,2]>(b)
        y = ReduceSum<axes=[0], keepdims=0>(c) }"""
    assert shape_text(checked(text, opset=9, n=2, h=5), "y") == "[n, 2, h + 3]"


def test_attention_keeps_a_dynamic_width():
    text = (
        "g (float[n,s,8] q, float[n,t,4] k) => (y) { y = Attention<q_num_heads=2, kv_num_heads=1>(q, k, k) }"
    )
    assert shape_text(checked(text, opset=23, n=2, s=3, t=5), "y") == "[n, s, 8]"


def test_stored_sizes_are_not_believed():
    graph = inferred("g (float[n,3] x) => (float[1,3] y) <float[1,3] r> { r = Relu(x) y = Neg(r) }")
    assert shape_text(graph, "r") == shape_text(graph, "y") == "[n, 3]"


def test_a_foreign_operator_has_a_type_but_no_sizes():
    graph = inferred("""<ir_version: 10, opset_import: ["": 18, "x": 1]>
        g (float[2] x) => (float[2] y) <float[2] r> { r = x.Relu(x) y = Neg(r) }""")
    assert (shape_text(graph, "y"), graph.main.outputs[0].dtype) == ("?", 1)


def test_each_unknown_size_is_its_own_and_stays_so():
    graph = inferred("g (float[n] x, float[n] z) => (a, b) { a = NonZero(x) b = NonZero(z) }")
    before = [value.shape for value in graph.main.outputs]
    infer_graph(graph)
    assert before[0] != before[1]
    assert [value.shape for value in graph.main.outputs] == before


def test_a_computed_target_that_may_be_zero_or_negative_is_not_taken_as_a_size():
    text = """g (float[n,h] x) => (y) <int64[1] two = {2}, int64[1] rest = {-1}> {
        s = Shape<end=1>(x) half = Div(s, two) t = Concat<axis=0>(half, rest) y = Reshape(x, t) }"""
    assert shape_text(checked(text, n=1, h=6), "y") == "[?1, ?2]"


def test_an_if_keeps_the_sizes_that_its_branches_share():
    text = """g (float[n,h] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[?,?] p) { p = Relu(x) },
        else_branch = b () => (float[?,?] q) { q = Concat<axis=1>(x, x) } > }"""
    assert shape_text(checked(text, n=2, h=3), "y") == "[n, ?1]"


def test_what_a_branch_needs_does_not_hold_outside_it():
    text = """g (float[1,3,h,w] x, bool c) => (y, z) <int64[1] a = {0}> {
        z = Slice(x, a, two, two)
        y = If(c) <then_branch = a () => (float[?,?,?,?] p) { p = Conv(x, k) },
                   else_branch = b () => (float[?,?,?,?] q) { q = Relu(x) } > }"""
    assert shape_text(inferred(text, weights=WEIGHTS), "z") == "[1, 3, min(h, 2), w]"


def test_a_loop_keeps_only_the_sizes_that_no_iteration_changes():
    text = """g (float[n,h] x) => (y, all) <int64 trips = {3}> {
        y, all = Loop(trips, , x) <body = b (int64 i, bool c, float[?,?] v)
            => (bool d, float[?,?] w, float[?,?] r) {
            d = Identity(c) w = Concat<axis=1>(v, x) r = Relu(x) } > }"""
    graph = checked(text, n=2, h=3)
    assert shape_text(graph, "y").startswith("[n, ?")
    assert shape_text(graph, "w").startswith("[n, h + ?")
    assert shape_text(graph, "all") == "[3, n, h]"


def test_a_scan_stacks_its_slices():
    text = """g (float[n,h] x) => (last, y) <int64[1] zero = {0}> {
        first = ReduceMax<keepdims=0>(x, zero)
        last, y = Scan(first, x) <num_scan_inputs=1, scan_output_axes=[1],
            body = b (float[?] s, float[?] v) => (float[?] t, float[?] r) { t = Add(s, v) r = Neg(t) } > }"""
    graph = checked(text, n=2, h=3)
    assert (shape_text(graph, "last"), shape_text(graph, "y")) == ("[h]", "[h, n]")


def test_each_call_of_a_function_has_its_own_sizes():
    text = """<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (float[n,h] x) => (a, b, c, d) {
            a = f.Twice<along=0>(x) b = f.Twice<along=1>(x) c = f.Find(a) e = Relu(a) d = f.Find(e) }
        <domain: "f", opset_import: ["": 18]> Twice <along> (p) => (q) {
            q = Concat<axis: int = @along>(p, p) }
        <domain: "f", opset_import: ["": 18]> Find (p) => (q) { q = NonZero(p) }"""
    graph = checked(text, n=2, h=3)
    assert (shape_text(graph, "a"), shape_text(graph, "b")) == ("[2·n, h]", "[n, 2·h]")
    assert shape_text(graph, "c") != shape_text(graph, "d")


def test_nominal_sizes_are_those_of_one_image():
    graph = inferred("g (float[n,3,h,w] x) => (y) { y = Conv<strides=[4,4]>(x, k) }", weights=WEIGHTS)
    assert [nominal(dim) for dim in graph.main.outputs[0].shape] == [1, 8, 56, 56]


@pytest.mark.parametrize("window", ["kernel_shape=[2], strides=[2]", "kernel_shape=[5], strides=[3]"])
@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_a_pool_may_overhang_its_input(window, size):
    graph = checked(f"g (float[1,1,w] x) => (y) {{ y = MaxPool<{window}>(x) }}", w=size)
    assert "?" not in shape_text(graph, "y")


def test_the_slope_of_a_prelu_may_broadcast_its_input():
    graph = checked("g (float[1,1] x, float[n,4] slope) => (y) { y = PRelu(x, slope) }", n=3)
    assert shape_text(graph, "y") == "[?1, ?2]"  # ONNX takes it for [1, 1]
