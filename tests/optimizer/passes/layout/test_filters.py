import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.harness import attribute, ops, optimized, parse, reasons

RNG = np.random.default_rng(0)


def lowered(model, **options):
    return optimized(model, layout="nhwc", io_layout="nhwc", **options)


def weights_of(result):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in result.model.graph.initializer}


def floats(*shape):
    return RNG.uniform(0.1, 1, shape).astype(np.float32)


def integers(*shape):
    return RNG.integers(-7, 7, shape, np.int8)


@pytest.mark.parametrize(
    ("call", "shape", "perm"),
    [
        ("Conv", (5, 4, 2, 3), (0, 2, 3, 1)),
        ("Conv<group=4>", (8, 1, 2, 3), (0, 2, 3, 1)),
        ("ConvTranspose", (4, 5, 2, 3), (1, 2, 3, 0)),
        ("ConvTranspose<group=2>", (4, 5, 2, 3), (1, 2, 3, 0)),
    ],
)
def test_stores_filters_ohwi(call, shape, perm):
    w = floats(*shape)
    result = lowered(f"g (float[1,4,6,6] x) => (float[1,?,?,?] y) {{ y = {call}(x, w) }}", weights={"w": w})
    np.testing.assert_array_equal(weights_of(result)["w"], w.transpose(perm))


def test_an_hwio_filter_takes_one_transpose():
    result = lowered("""g (float[1,4,6,6] x, float[2,3,4,5] w) => (float[1,5,5,4] y) {
        t = Transpose<perm=[3,2,0,1]>(w)
        y = Conv(x, t)
    }""")
    assert ops(result) == ["Transpose", "Conv"]
    assert attribute(result, "perm") == [3, 0, 1, 2]
    assert any("filter HWIO → OHWI" in step.summary for step in result.steps)
    assert "w" not in result.report()["io"]
    assert "no constant" in reasons(result, "store_filter")


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(
    ("attributes", "scale"),
    [
        ("", ()),
        ("", (4,)),
        ("<axis=0>", (4,)),
        ("<axis=-3>", (4,)),
        ("<axis=1, block_size=2>", (4, 2, 4, 4)),
        ("<axis=0, block_size=3>", (2, 4, 4, 4)),
    ],
)
def test_converts_behind_a_dequantize(op, attributes, scale):
    result = lowered(
        f"""g (float[1,4,6,6] x) => (float[1,4,?,?] y) {{
            f = DequantizeLinear{attributes}(w, s, z)
            y = {op}(x, f)
        }}""",
        opset=21,
        weights={"w": integers(4, 4, 4, 4), "s": floats(*scale), "z": integers(*scale)},
        every_step=True,
    )
    assert ops(result) == ["DequantizeLinear", op]
    assert weights_of(result)["w"].dtype == np.int8


def test_converts_packed_four_bit_filters():
    model = parse(
        "g (float[1,3,6,6] x) => (float[1,3,4,4] y) { f = DequantizeLinear<axis=0>(w, s) y = Conv(x, f) }",
        21,
        {"s": floats(3)},
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3] * 4, integers(81).tolist()))
    assert ops(lowered(model)) == ["DequantizeLinear", "Conv"]


@pytest.mark.parametrize(("opset", "attributes", "scale"), [(10, "", ()), (13, "<axis=1>", (4,))])
def test_converts_behind_a_quantize_and_dequantize_pair(opset, attributes, scale):
    result = lowered(
        f"""g (float[1,4,6,6] x) => (float[1,4,3,3] y) {{
            q = QuantizeLinear{attributes}(w, s, z)
            f = DequantizeLinear{attributes}(q, s, z)
            y = Conv(x, f)
        }}""",
        opset=opset,
        weights={"w": (4, 4, 4, 4), "s": floats(*scale), "z": integers(*scale)},
        passes=["layout"],
    )
    assert [op for op in ops(result) if op != "Transpose"] == ["QuantizeLinear", "DequantizeLinear", "Conv"]
    assert any("behind its QuantizeLinear and DequantizeLinear" in step.summary for step in result.steps)


def test_a_half_precision_filter_stays_small():
    result = lowered(
        "g (float[1,64,4,4] x) => (float[1,128,2,2] y) { f = Cast<to=1>(w) y = Conv(x, f) }",
        weights={"w": floats(128, 64, 3, 3).astype(np.float16)},
    )
    assert ops(result) == ["Cast", "Conv"]
    assert weights_of(result)["w"].shape == (128, 3, 3, 64)


SHARED = """g (float[1,{c},5,5] x) => (float[1,{c},1,1] y) {{
    [first] a = Conv(x, w)
    [second] y = Conv(a, w)
}}"""


def test_a_shared_filter_is_converted_once():
    result = lowered(SHARED.format(c=64), weights={"w": (64, 64, 3, 3)})
    assert ops(result) == ["Conv", "Conv"]
    assert list(weights_of(result)) == ["w"]
    assert sum(step.rule == "store_filter" for step in result.steps) == 1


def test_a_small_filter_is_stored_in_both_layouts():
    result = lowered(SHARED.format(c=4), weights={"w": (4, 4, 3, 3)}, keep_layout=("second",))
    assert sorted(w.shape for w in weights_of(result).values() if w.ndim == 4) == [(4, 3, 3, 4), (4, 4, 3, 3)]


@pytest.mark.parametrize("second", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("quantized", [False, True])
def test_a_large_filter_is_stored_ohwi_only_and_converted_for_its_other_reader(second, quantized):
    options = {"keep_layout": ("second",) if second == "Conv" else ()}
    result = lowered(
        f"""g (float[1,96,5,5] x) => (float[1,96,?,?] y) {{
            f = {"DequantizeLinear<axis=0>(w, s)" if quantized else "Identity(w)"}
            [first] a = Conv(x, f)
            [second] y = {second}(a, f)
        }}""",
        weights={"w": integers(96, 96, 3, 3) if quantized else floats(96, 96, 3, 3), "s": floats(96)},
        every_step=True,
        **options,
    )
    assert [w.shape for w in weights_of(result).values() if w.ndim == 4] == [(96, 3, 3, 96)]
    filters = {n.label: n.input(1) for n in result.trace.graph.nodes() if n.label in ("first", "second")}
    if quantized:
        filters = {label: f.made_by("DequantizeLinear").input(0) for label, f in filters.items()}
    assert filters["first"].const
    assert filters["second"].made_by("Transpose").input(0) is filters["first"]
    assert lowered(result.model, **options).steps == []


def test_a_filter_that_callers_may_override_stays_as_it_is():
    text = "g (float[1,4,6,6] x, float[5,4,3,3] w) => (float[1,5,4,4] y) { y = Conv(x, w) }"
    result = lowered(text, weights={"w": (5, 4, 3, 3)})
    assert weights_of(result)["w"].shape == (5, 4, 3, 3)
    assert "--freeze-initializers" in reasons(result, "store_filter")
    assert ops(lowered(text, weights={"w": (5, 4, 3, 3)}, freeze_initializers=True)) == ["Conv"]
