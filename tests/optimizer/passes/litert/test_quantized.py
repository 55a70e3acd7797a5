"""Quantized models stay quantized. An integer kernel may round a tie another way, so one level is allowed."""

import numpy as np
import onnx
import pytest

import passlens
from tests.harness import parse, random_feeds, reasons, run
from tests.interpreter import converted, file_of, loaded, operators, run_file

LEVEL = 0.05
RNG = np.random.default_rng(0)


def levels(shape, kind=np.int8, low=-127, high=128):
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(kind)


def f32(*numbers):
    return np.array(numbers if len(numbers) > 1 else numbers[0], np.float32)


def between(body, shape="1,4,6,6", kind=np.int8, zero=3, out=(LEVEL, -5), opset=21, **weights):
    """`body` makes `r` of `a`, and perhaps of `b`, between quantizers."""
    shift = 128 * (kind is np.uint8)
    constants = {"s": f32(0.017), "z": kind(zero + shift), "t": f32(0.023), "so": f32(out[0])}
    constants["zo"] = kind(out[1] + shift)
    text = f"""g (float[{shape}] x, float[{shape}] x2) => (float[] y) {{
        qa = QuantizeLinear(x, s, z)  a = DequantizeLinear(qa, s, z)
        qb = QuantizeLinear(x2, t, z)  b = DequantizeLinear(qb, t, z)
        {body}
        q = QuantizeLinear(r, so, zo)  y = DequantizeLinear(q, so, zo)
    }}"""
    return parse(text, opset, {name: np.asarray(each) for name, each in (constants | weights).items()})


def checked(model, atol=1.01 * LEVEL, **options):
    result, data = converted(model, atol=atol, **options)
    return result, [each for each in operators(data) if not each.startswith(("TRANSPOSE:", "RESHAPE:"))]


def layer(op, shape, axis=0, channels=None, **more):
    channels = channels or shape[axis]
    scales = np.linspace(0.001, 0.003, shape[axis]).astype(np.float32)
    body = f"w = DequantizeLinear<axis={axis}>(wq, ws) r = {op}"
    return between(
        body, wq=levels(shape), ws=scales, bias=RNG.normal(size=channels).astype(np.float32), **more
    )


@pytest.mark.parametrize("kind", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("builtin", "op", "shape", "axis"),
    [
        ("CONV_2D", "Conv<pads=[1,1,1,1]>(a, w, bias)", (5, 4, 3, 3), 0),
        ("CONV_2D", "Conv<group=2>(a, w)", (6, 2, 3, 3), 0),
        ("DEPTHWISE_CONV_2D", "Conv<group=4>(a, w, bias)", (8, 1, 3, 3), 0),
        ("TRANSPOSE_CONV", "ConvTranspose<strides=[2,2]>(a, w, bias)", (4, 5, 2, 2), 1),
        ("FULLY_CONNECTED", "MatMul(a, w)", (6, 6), 1),
    ],
)
def test_a_layer_computes_in_int8_with_a_scale_for_each_channel(builtin, op, shape, axis, kind):
    result, ops = checked(layer(op, shape, axis, kind=kind))
    assert ops == ["QUANTIZE:int8", f"{builtin}:int8", "DEQUANTIZE:float32"]
    tensors = loaded(file_of(result), xnnpack=False).get_tensor_details()
    assert max(each["quantization_parameters"]["scales"].size for each in tensors) == shape[axis]


@pytest.mark.parametrize(
    ("builtins", "body", "out"),
    [
        ("ADD", "r = Add(a, b)", None),
        ("ADD", "u = Add(a, b) r = Relu(u)", None),
        ("SUB", "r = Sub(a, b)", None),
        ("MUL", "r = Mul(a, b)", None),
        ("BATCH_MATMUL", "r = MatMul(a, b)", None),
        ("MEAN", "r = GlobalAveragePool(a)", (0.004, 0)),
        ("LEAKY_RELU", "r = LeakyRelu<alpha=0.1>(a)", None),
        ("HARD_SWISH", "r = HardSwish(a)", (0.01, -90)),
        ("GELU", "r = Gelu(a)", (0.01, -90)),
        ("LOGISTIC", "r = Sigmoid(a)", (1 / 256, -128)),
        ("TANH", "r = Tanh(a)", (1 / 128, 0)),
        ("SOFTMAX", "r = Softmax(a)", (1 / 256, -128)),
        ("AVERAGE_POOL_2D", "r = AveragePool<kernel_shape=[3,3]>(a)", (0.017, 3)),
        ("RESIZE_BILINEAR", 'r = Resize<mode="linear">(a, , twice)', (0.017, 3)),
        ("RESIZE_NEAREST_NEIGHBOR", 'r = Resize<mode="nearest">(a, , twice)', (0.017, 3)),
        ("MAX_POOL_2D", "r = MaxPool<kernel_shape=[2,2]>(a)", None),
        (
            "PAD MAX_POOL_2D",
            "r = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)",
            (0.01, -128),
        ),
        ("PADV2 MAX_POOL_2D", "r = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)", None),
        ("CONCATENATION", "r = Concat<axis=1>(a, b)", None),
        ("PAD", "r = Pad(a, pads)", None),
        ("PADV2", "r = Pad(a, pads, six)", None),
        ("MIRROR_PAD", 'r = Pad<mode="reflect">(a, pads)', None),
        ("MAXIMUM", "r = Max(a, b)", None),
        ("RELU", "r = Relu(a)", None),
        ("RELU6", "r = Clip(a, nought, six)", None),
        ("REDUCE_MAX", "r = ReduceMax(a, one)", None),
        ("SPLIT ADD", "u, v = Split<axis=1, num_outputs=2>(a) r = Add(u, v)", None),
        ("", "r = Relu(a)", (0.01, -128)),
    ],
)
@pytest.mark.parametrize("kind", [np.int8, np.uint8])
def test_an_operator_between_quantizers_becomes_its_int8_form(builtins, body, out, kind):
    out = out or (LEVEL, -5)
    constants = {"twice": f32(1, 1, 2, 2), "pads": np.array([0, 0, 1, 2, 0, 0, 2, 1]), "one": np.array([1])}
    model = between(body, kind=kind, out=out, nought=f32(0), six=f32(6), **constants)
    _, ops = checked(model, atol=1.01 * out[0])
    assert [each for each in ops if "QUANTIZE" not in each] == [f"{name}:int8" for name in builtins.split()]


def with_zero_point(zero, scales=(0.002,), axis=0):
    weights = {"wq": levels((4, 4, 3, 3), np.uint8, 0, 256), "ws": f32(*scales)}
    weights["wz"] = np.full(weights["ws"].shape, zero, np.uint8)
    body = f"w = DequantizeLinear<axis={axis}>(wq, ws, wz) c = Conv<pads=[1,1,1,1]>(a, w)"
    body += " qc = QuantizeLinear(c, so, z) dc = DequantizeLinear(qc, so, z) r = Add(dc, b)"
    return between(body, kind=np.uint8, **weights)


def test_weights_with_a_zero_point_keep_the_model_in_uint8():
    _, ops = checked(with_zero_point(120), atol=2.01 * LEVEL)
    assert {"CONV_2D:uint8", "ADD:uint8"} < set(ops)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (with_zero_point(120, [0.001, 0.002, 0.003, 0.004]), "has a zero point"),
        (with_zero_point(128, [0.001, 0.002, 0.003, 0.004], axis=1), "not those of the output channels"),
        (between("r = Sigmoid(a)"), "only the scale 1/256"),
        (between("r = AveragePool<kernel_shape=[2,2]>(a)"), "cannot change the scale"),
        (between("r = Add(a, x2)"), "not quantized"),
        (between("r = Sin(a)"), "no int8 kernel"),
        (
            between("w = DequantizeLinear(wq, s) r = Conv(a, w, c)", wq=levels((2, 4, 1, 1)), c=f32(1e9, 0)),
            "bias does not fit",
        ),
    ],
)
def test_what_the_int8_kernel_would_get_wrong_stays_float(model, reason):
    result, _ = checked(model, atol=2.01 * LEVEL)
    assert reason in reasons(result, "compute_in_8_bits")


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_integer_ports_keep_their_type_and_carry_their_scale(kind):
    text = f"""g ({kind}[1,4,6,6] x) => ({kind}[1,5,4,4] y) {{
        a = DequantizeLinear(x, s, z)  w = DequantizeLinear(wq, ws)  r = Conv(a, w)
        y = QuantizeLinear(r, so, z)
    }}"""
    weights = {
        "s": f32(0.02),
        "z": np.array(7, kind),
        "so": f32(0.2),
        "ws": f32(0.002),
        "wq": levels((5, 4, 3, 3)),
    }
    feeds = {"x": levels((1, 4, 6, 6), kind, 0, 127)}
    result, ops = checked(parse(text, 21, weights), atol=1, feeds=feeds)
    assert "CONV_2D:int8" in ops and not any(each.endswith("float32") for each in ops)
    session = loaded(file_of(result), xnnpack=False)
    ports = [*session.get_input_details(), *session.get_output_details()]
    assert [port["quantization"] for port in ports] == [(f32(0.02), 7), (f32(0.2), 7)]


def test_operators_with_their_own_scales_become_int8_built_ins():
    text = """<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
    g (float[1,4,8,8] x) => (float[1,3] y) {
        q = QuantizeLinear(x, s, z)
        c = QLinearConv<pads=[1,1,1,1]>(q, s, z, w, ws, wz, so, z, b)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(c)
        d = com.microsoft.QLinearAdd(p, so, z, p, so, z, s2, z)
        e = com.microsoft.QLinearConcat<axis=1>(s2, z, d, s2, z, p, so, z)
        m = com.microsoft.QLinearGlobalAveragePool<channels_last=0>(e, s2, z, s2, z)
        f = Flatten(m)
        h = QLinearMatMul(f, s2, z, v, vs, vz, s2, z)
        k = com.microsoft.QGemm<transB=1>(h, s2, z, u, vs, vz, c2, s2, z)
        y = DequantizeLinear(k, s2, z)
    }"""
    weights = {"s": f32(0.02), "z": np.array(120, np.uint8), "so": f32(0.03), "s2": f32(0.06)}
    weights |= {"w": levels((4, 4, 3, 3)), "ws": f32(1e-3, 2e-3, 3e-3, 2e-3), "wz": np.zeros(4, np.int8)}
    weights |= {"b": levels((4,), np.int32, -9000, 9000), "c2": levels((3,), np.int32, -9000, 9000)}
    weights |= {"v": levels((8, 5)), "u": levels((3, 5)), "vs": f32(0.003), "vz": np.array(0, np.int8)}
    _, ops = checked(parse(text, weights=weights), atol=0.121)
    inner = "CONV_2D MAX_POOL_2D ADD CONCATENATION MEAN FULLY_CONNECTED FULLY_CONNECTED"
    assert [each for each in ops if "QUANTIZE" not in each] == [f"{name}:int8" for name in inner.split()]


@pytest.mark.parametrize(
    "body",
    [
        "u = Pad(q, pads) y = DequantizeLinear(u, s, z)",  # with the integer 0, not with the real 0
        "u = Concat<axis=0>(q, other) y = DequantizeLinear(u, s, z)",
        "y = DequantizeLinear(q, t, z2)",
        "u = DequantizeLinear(q, s, z) v = DequantizeLinear(q, t, z2) y = Add(u, v)",
        "u = Transpose(q) y = DequantizeLinear(u, t, z2)",
        "u = QuantizeLinear(x, t, z2) v = Concat<axis=0>(q, u) y = DequantizeLinear(v, t, z)",
        "u = QuantizeLinear<axis=1>(x, each) y = DequantizeLinear<axis=1>(u, each)",
        "m = ReduceMax<keepdims=0>(x) u = QuantizeLinear(x, m, z) y = DequantizeLinear(u, m, z)",
        "u = QuantizeLinear(x, s, wide) y = DequantizeLinear(u, s, wide)",
        "u = QuantizeLinear(x, s, unsigned) v = Transpose(u) y = DequantizeLinear(v, s, unsigned)",
        "y = Cast<to=1>(q)",
    ],
)
def test_integers_keep_their_meaning_where_one_tensor_cannot_have_one_scale(body):
    weights = {"s": f32(0.02), "t": f32(0.05), "z": np.array(9, np.int8), "z2": np.array(-20, np.int8)}
    weights |= {"pads": np.array([1, 0, 0, 1]), "other": levels((1, 3)), "each": f32(0.01, 0.02, 0.04)}
    weights |= {"wide": np.array(100, np.int16), "unsigned": np.array(40000, np.uint16)}
    converted(parse(f"g (float[2,3] x) => (float[] y) {{ q = QuantizeLinear(x, s, z) {body} }}", 21, weights))


def test_quantized_weights_of_a_float_model_stay_8_bits_wide():
    text = """g (float[2,64] x, int32[3] ids) => (float[2,64] y, float[3,64] rows) {
        wq = QuantizeLinear<axis=1>(trained, ws, wz)  w = DequantizeLinear<axis=1>(wq, ws, wz)
        y = MatMul(x, w)
        t = DequantizeLinear(table, s)  rows = Gather(t, ids)
    }"""
    weights = {"trained": (64, 64), "ws": np.linspace(0.02, 0.03, 64, dtype=np.float32), "s": f32(0.1)}
    weights |= {"wz": levels((64,), np.uint8, 100, 150), "table": levels((64, 64))}
    _, data = converted(parse(text, 21, weights), atol=1e-4)
    assert len(data) < 3 * 64 * 64 and "GATHER:int8" in operators(data)


def test_an_unsigned_table_is_looked_up_without_a_conversion():
    text = "g (int32[3] ids) => (float[3,8] y) { q = Gather(table, ids) y = DequantizeLinear(q, s, z) }"
    weights = {"table": levels((8, 8), np.uint8, 0, 256), "s": f32(0.1), "z": np.array(131, np.uint8)}
    assert operators(converted(parse(text, 21, weights))[1])[-2:] == ["GATHER:int8", "DEQUANTIZE:float32"]


@pytest.mark.parametrize("body", ["r = Add(a, mask)", "r = Div(a, divisors)", "e = Mul(a, large) r = Exp(e)"])
def test_a_huge_value_saturates_in_a_quantize(body):
    mask, divisors = f32(0, -3e38, 0, 0, -np.inf, 0), f32(1, 1e-30, 1, 1, 1, 1)
    checked(between(body, mask=mask, divisors=divisors, large=f32(40)))


@pytest.mark.parametrize("rest", ["y = Identity(w)", "y = Transpose(w)", "y = Sin(w)"])
def test_a_dequantized_weight_can_be_an_output(rest):
    text = f"g (float[1] x) => (float[2,2] y, float[1] z) {{ w = DequantizeLinear(q, s) z = Neg(x) {rest} }}"
    converted(parse(text, 21, {"q": levels((2, 2)), "s": f32(0.1)}))


def test_weights_in_blocks_are_stored_as_floats_with_a_notice():
    text = """g (float[2,8] x) => (float[2,3] y) {
        w = DequantizeLinear<axis=0, block_size=4>(q, s)  y = MatMul(x, w)
    }"""
    result, _ = converted(parse(text, 21, {"q": levels((8, 3)), "s": (2, 3)}), atol=1e-3)
    assert "stored as floats" in reasons(result, "widen_weight")


def test_weights_of_4_bits_are_stored_in_8():
    text = "g (float[2,4] x) => (float[2,2] y) { w = DequantizeLinear(q, s) y = MatMul(x, w) }"
    model = parse(text, 21, {"s": f32(0.5, 0.25)})
    model.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [4, 2], range(-8, 8, 2))
    )
    assert operators(converted(model)[1]) == ["DEQUANTIZE:float32", "FULLY_CONNECTED:float32"]


DYNAMIC = """g (float[3,300] x) => (float[3,64] y) {
    q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z, wz)  c = Cast<to=1>(p)
    both = Mul(s, ws)  y = Mul(c, both)
}"""


@pytest.mark.parametrize("x", [RNG.normal(size=(3, 300)), RNG.uniform(1, 2, (3, 300)), np.zeros((3, 300))])
def test_dynamic_quantization_gives_the_same_integers(x):
    weights = {"w": levels((300, 64), low=-63, high=64), "wz": np.array(0, np.int8), "ws": f32(0.001)}
    _, data = converted(parse(DYNAMIC, 17, weights), feeds={"x": x.astype(np.float32)})
    assert len(data) < 1.5 * 300 * 64
    assert not any(each.startswith("CAST") for each in operators(data))


def test_integer_sums_that_float32_may_not_hold_are_refused():
    model = parse(
        "g (uint8[1,300] x) => (int32[1,2] y) { y = MatMulInteger(x, w) }", 17, {"w": levels((300, 2))}
    )
    with pytest.raises(passlens.InputError, match="MatMulInteger.*too large for float32"):
        file_of(passlens.optimize(model, target="litert"))


def test_sums_that_a_constant_puts_on_ties_round_as_the_model_does():
    body = "c = DequantizeLinear(one, half) r = Add(a, c)"
    model = between(body, out=(0.017, 0), one=np.int8(1), half=f32(0.0085))
    _, data = converted(model, atol=0.0171)
    feeds = random_feeds(model)
    np.testing.assert_array_equal(run_file(data, feeds, xnnpack=True)["y"], run(model, feeds)[0])
