import tracemalloc
from functools import partial

import numpy as np
import pytest

import passlens
from tests.harness import ops, optimized, parse, reasons

cleaned = partial(optimized, passes=["cleanup"])

OPERANDS = {
    "f": np.float32([[-2.5, 0.5, 3], [1.5, -0.25, 7]]),
    "g": np.float32([2, -3, 0.5]),
    "i": np.int64([[-7, 7, -8], [2**62 + 1, 0, -1]]),
    "j": np.int64([2, -2, 3]),
    "m": np.array([True, False, True]),
    "back": np.int64([-1]),
    "far": np.int64([-100]),
    "dims": np.int64([2, 1]),
    "axis": np.array(1),
    "two": np.array(2),
    "nine": np.array(9),
}


@pytest.mark.parametrize(
    ("node", "result"),
    [
        *((f"{op}(f)", "float[2,3]") for op in ("Abs", "Ceil", "Floor", "Neg", "Reciprocal", "Sqrt")),
        *((f"{op}(f)", "float[2,3]") for op in ("Exp", "Sin", "Cos", "Erf", "Round", "Softmax")),
        *((f"{op}(f, g)", "float[2,3]") for op in ("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum")),
        *((f"{op}(i, j)", "int64[2,3]") for op in ("Div", "Mod")),
        *((f"{op}(f, g)", "bool[2,3]") for op in ("Equal", "Less", "Greater", "LessOrEqual")),
        *((f"{op}(m, m)", "bool[3]") for op in ("And", "Or", "Xor")),
        ("Mod<fmod=1>(f, g)", "float[2,3]"),
        ("Cast<to=6>(f)", "int32[2,3]"),
        ("Cast<to=9>(f)", "bool[2,3]"),
        ("Cast<to=10>(f)", "float16[2,3]"),
        ("Where(m, f, g)", "float[2,3]"),
        ("Concat<axis=-1>(f, f)", "float[2,6]"),
        ("Gather<axis=1>(f, back)", "float[2,1]"),
        ("Slice(f, back, far, back, back)", "float[2,3]"),
        ("Slice(f, far, far, back, back)", "float[2,?]"),
        ("Expand(g, dims)", "float[2,3]"),
        ("Tile(f, dims)", "float[4,3]"),
        ("Range(two, nine, two)", "int64[4]"),
        ("ConstantOfShape<value = int32[1] {4}>(dims)", "int32[2,1]"),
        ("Shape<start=-1>(f)", "int64[1]"),
        ("Size(f)", "int64"),
        ("Transpose(f)", "float[3,2]"),
        ("Reshape(f, back)", "float[6]"),
        ("NonZero(i)", "int64[2,?]"),
        ("MatMul(f, g)", "float[2]"),
        ("CumSum(f, axis)", "float[2,3]"),
    ],
)
def test_computes_what_onnxruntime_does(node, result):
    assert ops(cleaned(f"g (float x) => ({result} y) {{ y = {node} }}", weights=OPERANDS)) == ["Constant"]


def test_a_chain_with_a_small_end_is_one_step_however_large_its_middle():
    result = cleaned("""
        g (float x) => (float y) <int64[2] dims = {512, 512}> {
            big = ConstantOfShape<value = float[1] {0.5}>(dims)
            square = Mul(big, big)
            total = ReduceSum<keepdims=0>(square)
            y = Add(x, total)
        }""")
    assert ops(result) == ["Add"]
    assert len(result.steps) == 1


def test_folds_up_to_the_node_that_would_bloat_the_file():
    result = cleaned("""
        g (float x) => (float[300,300] y) <int64[2] half = {150, 150}> {
            dims = Add(half, half)
            big = ConstantOfShape(dims)
            y = Add(x, big)
        }""")
    assert ops(result) == ["ConstantOfShape", "Add"]
    assert "would add 360.0 kB" in reasons(result, "fold_constants")


def test_many_small_results_cannot_add_up_to_a_large_file():
    body = " ".join(f"c{i} = ConstantOfShape<value = float[1] {{{i}}}>(dims)" for i in range(60))
    model = parse(f"""
        g (float[2000] x) => (float[2000] y) <int64[1] dims = {{2000}}> {{
            {body} y = Sum(x, {", ".join(f"c{i}" for i in range(60))})
        }}""")
    result = cleaned(model)
    assert result.steps
    assert result.model.ByteSize() <= model.ByteSize() * 1.05 + 64_000


def test_a_huge_declared_tensor_is_never_computed():
    model = parse("""
        g (float x) => (float y) <int64[3] dims = {4096, 4096, 4096}> {
            big = ConstantOfShape(dims)
            total = ReduceMax<keepdims=0>(big)
            y = Add(x, total)
        }""")
    tracemalloc.start()
    result = passlens.optimize(model, passes=["cleanup"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000_000
    assert "the limit is 64.0 MB" in reasons(result)


@pytest.mark.parametrize(("other", "left"), [("v", ["MatMul"] * 2), ("w", ["Transpose", "MatMul", "MatMul"])])
def test_transposes_a_weight_unless_it_is_shared(other, left):
    result = cleaned(
        f"""g (float[2,200] x) => (float[2,200] y) {{
            t = Transpose(w)
            h = MatMul(x, t)
            y = MatMul(h, {other})
        }}""",
        weights={"w": (200, 200), "v": (200, 200)},
    )
    assert ops(result) == left


def test_half_precision_weights_stay_half():
    result = cleaned(
        "g (float[2,200] x) => (float[2,200] y) { t = Cast<to=1>(w)  y = MatMul(x, t) }",
        weights={"w": np.ones((200, 200), np.float16)},
    )
    assert ops(result) == ["Cast", "MatMul"]


def test_quantized_weights_stay_quantized():
    result = cleaned("""
        g (float[2] x) => (float[2] y) <float[2] w = {1, 2}, float s = {0.1}, int8 z = {0}> {
            q = QuantizeLinear(w, s, z)
            d = DequantizeLinear(q, s, z)
            y = Mul(x, d)
        }""")
    assert not result.steps


def test_a_node_that_fails_stays_and_those_before_it_fold():
    model = parse("""
        g (int64 x) => (int64 y) <int64 a = {3}> {
            zero = Sub(a, a)
            t = Div(a, zero)
            y = Add(x, t)
        }""")
    result = passlens.optimize(model, passes=["cleanup"])
    assert ops(result) == ["Div", "Add"]
    assert "divides an integer by zero" in reasons(result)


def test_random_operators_are_no_constants():
    model = parse("g (float[2] x) => (float[2] y) { r = RandomUniform<shape=[2]>()  y = Add(x, r) }")
    assert not passlens.optimize(model).steps


def test_folds_inside_a_body_and_at_its_output():
    result = cleaned("""
        g (float[2] x, bool c) => (float[2] y) <float[2] k = {1, 2}> {
            y = If(c) <
                then_branch = one () => (float[2] p) { p = Neg(k) },
                else_branch = two () => (float[2] q) { t = Exp(k)  q = Add(x, t) }>
        }""")
    branches = result.model.graph.node[0].attribute
    assert [[node.op_type for node in a.g.node] for a in branches] == [["Constant"], ["Add"]]


def test_the_slices_of_one_packed_weight_fold_together():
    result = cleaned(
        """g (float[2,600] x) => (float[2,600] y)
        <int64[1] a = {0}, int64[1] b = {600}, int64[1] c = {1200}> {
            u = Slice(w, a, b)
            v = Slice(w, b, c)
            h = MatMul(x, u)
            y = MatMul(h, v)
        }""",
        weights={"w": (1200, 600)},
    )
    assert ops(result) == ["MatMul", "MatMul"]


def test_a_large_result_from_onnxruntime_can_be_exported():
    result = cleaned(
        """g (float[2,600] x) => (float[2,600] y) {
            u = Tanh(w)
            v = Erf(u)
            h = MatMul(x, u)
            y = MatMul(h, v)
        }""",
        weights={"w": (600, 600)},
    )
    assert ops(result) == ["Erf", "MatMul", "MatMul"]


def test_onnxruntime_reads_a_transposed_operand_in_its_new_order():
    result = cleaned("g (float x) => (float[3,2] y) { t = Transpose(f)  y = Softmax(t) }", weights=OPERANDS)
    assert ops(result) == ["Constant"]
