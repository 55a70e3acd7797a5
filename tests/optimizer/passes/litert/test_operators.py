"""Each operator becomes the expected built-ins, and gives onnxruntime's results in LiteRT."""

import pytest

from optimizer.passes.litert.operators import ROWS
from tests.lowering import builtins, lowered, model_of, refusal

X = "float[2,3,4] x"
XZ = f"{X}, float[3,1] z"
INTS = "int32[6] a, int32[6] b"
LONGS = "int64[6] a, int64[6] b"
SIGNS = {"a": [7, -7, 7, -7, 0, 6], "b": [2, 2, -2, -2, 3, -3]}
HUGE = {"a": [2**40, -(2**40) - 1, 7, -7, 0, 2**31], "b": [3, 5, -2, -2, 3, 2**31]}
BOOLS = "bool[2,4] a, bool[4] b"
HALVES = {"x": [-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 3.49] * 3}
PLACES = {"i": [0, -1, 2, -3]}


def case(inputs, body, expected=None, **given):
    return pytest.param(inputs, body, expected, given, id=body[:60])


CASES = [
    *(case(X, f"{op}(x)", op.upper()) for op in ("Abs", "Cos", "Elu", "Exp", "Neg", "Relu", "Sin", "Tanh")),
    *(case(X, f"{op}(x)", op.upper(), **HALVES) for op in ("Ceil", "Floor", "Round", "Sign")),
    *(case(X, f"a = Abs(x) y = {op}(a)", f"ABS {op.upper()}") for op in ("Log", "Sqrt")),
    *(case(XZ, f"{op}(x, z)", op.upper()) for op in ("Add", "Sub", "Mul", "Div", "Less", "Greater", "Equal")),
    *(case(LONGS, f"{op}(a, b)", **HUGE) for op in ("Add", "Sub", "Max", "Min", "Less", "Equal", "Mod")),
    *(case(INTS, f"{op}(a, b)", **SIGNS) for op in ("Div", "Mod", "Mod<fmod=1>", "Mul", "LessOrEqual")),
    *(
        case(LONGS, f"{op}(a)", **HUGE)
        for op in ("Abs", "Neg", "ReduceSum", "ReduceMax", "ReduceMin")
    ),
    *(case(BOOLS, f"{op}(a, b)") for op in ("And", "Or", "Xor", "Equal")),
    *(
        case(X, f"{op}(x)")
        for op in ("Atan", "Celu", "Cosh", "Erf", "HardSigmoid", "Mish", "Selu", "Softplus")
    ),
    *(case(X, f"{op}(x)") for op in ("Elu<alpha=0.5>", "IsNaN", "Softsign", "Hardmax", "ThresholdedRelu")),
    case(INTS, "c = Abs(a) y = Sign(c) y1 = Neg(b) y2 = Pow(a, #2)", **SIGNS),
    case(LONGS, "Sign(a)", **SIGNS),
    case(BOOLS, "Not(a)", "LOGICAL_NOT"),
    case(XZ, "e = Equal(x, z) y = Not(e)", "NOT_EQUAL"),
    case(XZ, "GreaterOrEqual(x, z)", "GREATER_EQUAL"),
    case(XZ, "Mod<fmod=1>(x, z)"),
    case(XZ, "Max(x, z, x)", "MAXIMUM MAXIMUM"),
    case(f"{XZ}, bool[4] c", "Where(c, x, z)", "SELECT_V2"),
    case("bool[2,1,3,1,2] c, float[2,2,1,3,1] x, float[2] z", "Where(c, x, z)"),
    case(X, "Sigmoid(x)", "LOGISTIC"),
    case(X, "HardSwish(x)", "HARD_SWISH"),
    case(X, "LeakyRelu<alpha=0.2>(x)", "LEAKY_RELU"),
    case(X, "LeakyRelu<alpha=-1.5>(x)"),
    case(f"{X}, float[3,1] S", "PRelu(x, S)", "PRELU"),
    case(f"{X}, float[4] S", "PRelu(x, S)", "PRELU"),
    case(X, "Gelu(x)", "GELU"),
    case(X, 'Gelu<approximate="tanh">(x)', "GELU"),
    case(X, "Reciprocal(x)", "DIV"),
    case(XZ, "a = Abs(z) e = Add(a, #0.1) r = Sqrt(e) y = Div(x, r)", "ABS ADD RSQRT MUL"),
    case(XZ, "r = Sqrt(z) q = Div(x, r) y = Tanh(q)", "SQRT DIV TANH", z=[0, 1, 4]),
    case(X, "a = Add(x, #[0.0, 3e38, -1e30, 1.0]) y = Sigmoid(a)", "ADD MINIMUM MAXIMUM LOGISTIC"),
    case(X, "Pow(x, #2.0)", "SQUARE"),
    case(X, "Pow(x, #3.0)", "SQUARE MUL"),
    case(XZ, "a = Abs(x) y = Pow(a, z)", "ABS POW"),
    case(X, "a = Abs(x) y = Pow(a, #-2)"),
    case(X, "Clip(x, #0.0, #6.0)", "RELU6"),
    case(X, "Clip(x, #-1.0, #1.0)", "RELU_N1_TO_1"),
    case(X, "Clip(x, #0.5, #-0.5)", "MAXIMUM MINIMUM"),
    case(f"{X}, float l", "Clip(x, l)"),
    case(X, "m = Mul(x, #9.0) y = Cast<to=6>(m) y1 = Cast<to=9>(x) y2 = Cast<to=10>(x)", **HALVES),
    case(LONGS, "y = Cast<to=1>(a) y1 = Cast<to=9>(a) y2 = Cast<to=6>(a)", **HUGE),
    case("uint8[4] u, bool[4] b", "y = Cast<to=1>(u) y1 = Cast<to=7>(b) y2 = Cast<to=10>(b)"),
    # Reductions
    case(X, "ReduceMean(x, #[-1, 0])", "MEAN"),
    case(X, "ReduceSum<keepdims=0>(x, #[1])", "SUM"),
    case(X, "y = ReduceMax<keepdims=0>(x) y1 = ReduceMin(x, #[2]) y2 = ReduceProd(x, #[0])"),
    case(X, "y = ReduceL2(x, #[1]) y1 = ReduceLogSumExp<keepdims=0>(x, #[2])"),
    case(BOOLS, "ReduceMax(a, #[1])"),
    case(X, "ArgMax<axis=-2>(x)", "ARG_MAX RESHAPE CAST"),
    case(X, "y = ArgMin<axis=2, keepdims=0>(x) y1 = ArgMax<axis=2>(x)", x=[1, 0, 0, 1] * 6),
    case(X, "ArgMax<axis=2, select_last_index=1>(x)", x=[1, 0, 0, 1] * 6),
    case(X, "CumSum<exclusive=1, reverse=1>(x, #-2)", "CUMSUM"),
    case(LONGS, "CumSum(a, #0)", "CUMSUM", **HUGE),
    case(X, "y, y1 = TopK(x, #[3])", "TOPK_V2 CAST", x=[1, 0, 0, 1] * 6),
    case(X, "y, y1 = TopK<axis=1, largest=0>(x, #[2])"),
    case(X, "Softmax(x)", "SOFTMAX"),
    case(X, "LogSoftmax<axis=1>(x)", "Transpose LOG_SOFTMAX Transpose"),
    case(f"{X}, float[4] G, float[4] B", "LayerNormalization(x, G, B)"),
    case(f"{X}, float[3] G, float[3] B", "InstanceNormalization(x, G, B)"),
    case(X, "y = GlobalAveragePool(x) y1 = LpNormalization(x)"),
    # Moving
    case(X, "y = Relu(x) y1 = Constant<value_floats=[1.0, 2.0]>() y2 = Shape(x)", "RELU RESHAPE RESHAPE"),
    case(X, "Flatten(x)", "RESHAPE"),
    case("float[1,1] x", "y = Squeeze(x) y1 = Unsqueeze(x, #[0]) y2 = Reshape(x, #[1])"),
    case(X, "y = Identity(x) y1 = Identity(x)", "RESHAPE RESHAPE"),
    case("float[3,1] x", "Expand(x, #[2, 1, 4])"),
    case("float[2,1,3] x", "Expand(x, #[2, 4, 3])"),
    case("bool[3,1] x", "Expand(x, #[2, 1, 4])", "BROADCAST_TO"),
    case(X, "Tile(x, #[2, 1, 3])", "TILE"),
    case(X, "s = ConstantOfShape<value=float[1] {2}>(#[900, 900]) y = Relu(x) y1 = Identity(s)"),
    case(f"{X}, float[2,1,4] z", "Concat<axis=-2>(x, z, x)", "CONCATENATION"),
    case(f"{X}, float[2,1,4] z", f"Concat<axis=1>({', '.join('xz' * 14)})"),
    case(BOOLS, "Concat<axis=0>(a, a)", "CONCATENATION"),
    case(X, "Slice(x, #[1, -3], #[99, -1], #[1, -1])", "SLICE"),
    case(X, "Slice(x, #[0, -1], #[9, -99], #[1, 2], #[2, -1])", "STRIDED_SLICE"),
    case(X, "Slice(x, #[3, 1], #[0, 0], #[2, 0], #[-2, -1])", "STRIDED_SLICE"),
    case("float[2,2,2,2,2,3] x", "Slice(x, #[1, 1], #[2, 3], #[0, 5])"),
    case(X, "y, y1 = Split<axis=-1, num_outputs=2>(x)", "SPLIT"),
    case(X, "y, y1 = Split<axis=2>(x, #[1, 3])", "SLICE SLICE"),
    case(BOOLS, "y, y1 = Split<axis=1, num_outputs=2>(a)"),
    case(LONGS, "y, y1 = Split<num_outputs=2>(a)", **HUGE),
    case(X, "Pad(x, #[0, 1, 0, 1, 0, 2])", "PAD"),
    case(X, "Pad(x, #[0, -1, 1, 0, 2, -2], #1.5)", "SLICE PADV2"),
    case(X, 'Pad<mode="reflect">(x, #[2, 1, 0, 3], , #[1, 2])'),
    case(X, 'Pad<mode="edge">(x, #[0, 1, 1, 0, 0, 1])'),
    case(X, 'y = Pad<mode="edge">(x, #[0, 0, 3, 0, 0, 1]) y1 = Pad<mode="wrap">(x, #[0, 0, 3, 0, 0, 1])'),
    case(LONGS, "Pad(a, #[1, 2], #5)", "PADV2", **HUGE),
    case("float[2,3,2,3,2,3] x", "Transpose<perm=[5,3,1,4,2,0]>(x)", "Transpose"),
    case("float[128] x", f"r = Reshape(x, #{[2] * 7}) t = Transpose(r) y = Flatten(t)"),
    case("float[2,1,2,1,2,1] x, float[1,3,1,3,1,3] z", "y = Add(x, z) y1 = Sub(x, z) y2 = Mul(x, z)"),
    case("float[2,1,2,1,2] x, float[1,3,1,3,1] z", "y = Div(x, z) y1 = Max(x, z)"),
    case(X, "Trilu<upper=0>(x)", "SELECT_V2"),
    # Lookups
    case(X, "Gather<axis=1>(x, #-1)", "SLICE RESHAPE"),
    case(X, "Gather<axis=-1>(x, #[[3, -4], [1, 1]])", "GATHER"),
    case(f"{X}, int64[2,2] i", "Gather<axis=1>(x, i)", "CAST ADD LESS SELECT_V2 GATHER", **PLACES),
    case(f"{X}, int64 i", "Gather<axis=1>(x, i)", i=-2),
    case(f"{X}, int64[1,2,1,2] i", "Gather<axis=1>(x, i)", **PLACES),
    case("bool[3] x, int32[4] i", "Gather(x, i)", **PLACES),
    case(XZ, "i = ArgMax<keepdims=0>(z) y = Gather<axis=1>(x, i)", "ARG_MAX GATHER"),
    case(f"{X}, int64[2,2] i", "GatherND(x, i)", i=[0, -1, -1, 2]),
    case(f"{X}, int64[2,2,1] i", "GatherND<batch_dims=1>(x, i)", **PLACES),
    case(f"{X}, int64[2,1,2] i", "GatherElements<axis=1>(x, i)", **PLACES),
    case(f"{X}, int64[2,1,2] i, float[2,1,2] u", "ScatterElements<axis=1>(x, i, u)", **PLACES),
    case(f"{X}, int64[3,2] i, float[3,4] u", "ScatterND(x, i, u)", i=[0, -1, 1, 0, 0, 2]),
    case(f"{X}, int64[3,2] i, float[3,4] u", 'ScatterND<reduction="add">(x, i, u)', i=[0, -1, 1, 0, 0, 2]),
    case(f"{X}, float[2,4] u", "ScatterND(x, #[[1, -1], [0, 1]], u)"),
    case("int64[2,2] i", "OneHot<axis=1>(i, #3, #[0.5, 2.0])", i=[0, -1, 7, -3]),
    case("float[2,3,4,5] x, float[2,3,2,2] g", "GridSample(x, g)"),
    case("float[2,3,4,5] x, float[2,3,2,2] g", 'GridSample<align_corners=1, padding_mode="border">(x, g)'),
    case("float[2,3,4,5] x, float[2,3,2,2] g", 'GridSample<mode="nearest">(x, g)'),
    # Products
    case(f"{X}, float[4,5] W", "MatMul(x, W)", "FULLY_CONNECTED"),
    case(f"{X}, float[4,5] W, float[1,5] B", "m = MatMul(x, W) a = Add(B, m) y = Relu(a)", "FULLY_CONNECTED"),
    case(f"{X}, float[4,5] W, float[3,1] B", "m = MatMul(x, W) y = Add(m, B)", "FULLY_CONNECTED ADD"),
    case(f"{X}, float[4,5] W, float[5] B", "y1 = MatMul(x, W) y = Add(y1, B)", "FULLY_CONNECTED ADD"),
    case("float[3,4] x, float[5,4] W, float[5] B", "Gemm<transB=1>(x, W, B)", "FULLY_CONNECTED"),
    case("float[4,3] x, float[4,5] w, float[3,1] B", "Gemm<transA=1, alpha=2.0, beta=0.5>(x, w, B)"),
    case(f"{X}, float[2,5,4] k", "t = Transpose<perm=[0,2,1]>(k) y = MatMul(x, t)", "BATCH_MATMUL"),
    case(f"{X}, float[2,3,5] k", "t = Transpose<perm=[0,2,1]>(x) y = MatMul(t, k)", "BATCH_MATMUL"),
    case(f"{X}, float[5,1,4,2] k, float[5,3] W", "y = MatMul(x, k) y1 = MatMul(W, x)"),
    case(f"{X}, float[4] v, float[3] u, float[4] W", "y = MatMul(x, v) y1 = MatMul(u, x) y2 = MatMul(v, W)"),
    case(f"{X}, float[2,5,4] k", 'Einsum<equation="bqd,bkd->bqk">(x, k)', "BATCH_MATMUL"),
    case("float[2,24,1] x, float[8] W", "STFT<onesided=1>(x, #4, W)"),
    # Fused activations
    case(XZ, "a = Add(x, z) y = Relu(a)", "ADD"),
    case(XZ, "a = Mul(x, z) r = Flatten(a) y = Clip(r, #0.0, #6.0)", "MUL RESHAPE"),
    case(XZ, "y1 = Sub(x, z) y = Relu(y1)", "SUB RELU"),
    # Integers
    case(X, "v, i = TopK(x, #[2]) q = Div(i, #2) y = Gather<axis=1>(x, q)", "TOPK_V2 DIV GATHER"),
    case(BOOLS, "c = Cast<to=7>(a) s = CumSum(c, #1) y = Sub(s, #1)", "CAST CUMSUM SUB CAST"),
    case(BOOLS, "c = Cast<to=7>(a) m = Mul(c, #2000000000) y = Add(m, m)"),
]


@pytest.mark.parametrize(("inputs", "body", "expected", "given"), CASES)
def test_the_built_ins_compute_the_same(inputs, body, expected, given):
    result = lowered(*model_of(inputs, body, **given))
    assert expected is None or sorted(builtins(result)) == sorted(expected.split())


def test_an_empty_cache_adds_nothing_and_an_empty_result_is_refused():
    inputs, pins = f"{X}, float[2,0,4] z", {"input_shape": {"z": [2, 0, 4]}}
    assert builtins(lowered(*model_of(inputs, "c = Concat<axis=1>(z, x) y = Relu(c)"), **pins)) == ["RELU"]
    assert "is empty" in refusal(model_of(inputs, "Relu(z)")[0], **pins)


def test_every_row_has_a_case():
    text = " ".join(each.values[1] for each in CASES)
    assert [op for op in ROWS if f"{op}(" not in text and f"{op}<" not in text] == []


@pytest.mark.parametrize(
    ("inputs", "body", "given", "reason"),
    [
        (X, "NonZero(x)", {}, "NonZero: litert has no NonZero"),
        ("double[3] x", "Add(x, x)", {}, "Add is not taken for float64"),
        (LONGS, "Div(a, b)", HUGE, "Div is not taken for int64"),
        (LONGS, "ArgMax(a)", HUGE, "ArgMax is not taken for int64"),
        (INTS, "y, y1 = TopK<largest=0>(a, #[2])", SIGNS, "cannot be negated"),
        (f"{X}, int64[1] e", "Slice(x, #[0], e)", {"e": 1}, "`ends` is not constant"),
        (f"{X}, int64[2] s", "Reshape(x, s)", {"s": [6, 4]}, "depend on the data"),
        ("float[2,2,2,2,2,2,2] x", "Transpose(x)", {}, "rank 7"),
        (f"{X}, int64[1,1] i, float[1,3,4] u", 'ScatterND<reduction="max">(x, i, u)', {"i": 0}, "max"),
        ("float[1,1,4,5] x, float[1,3,2,2] g", 'GridSample<mode="cubic">(x, g)', {}, "it is cubic"),
        ("float[1,24,2] x", "STFT<onesided=0>(x, #4, , #8)", {}, "its signal is complex"),
    ],
)
def test_what_has_no_built_in_stays_with_its_reason(inputs, body, given, reason):
    assert reason in refusal(model_of(inputs, body, **given)[0])
