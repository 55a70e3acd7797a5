"""Where the numbers of two models part."""

import gc
import json
from contextlib import nullcontext
from itertools import cycle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

from optimizer.debug.parting import comparison
from optimizer.debug.parting.comparison import compare_files
from optimizer.debug.parting.layouts import layouts_between
from optimizer.debug.parting.tally import tally, top1_agreement
from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.ir.tensor import Tensor
from optimizer.runtimes.stages import StagedRuntime
from tests.harness import parse, random_feeds, run


@pytest.fixture(scope="module", autouse=True)
def two_children_for_all():
    with StagedRuntime() as one, StagedRuntime() as other, pytest.MonkeyPatch.context() as patch:
        runtimes = cycle([nullcontext(one), nullcontext(other)])
        patch.setattr(comparison, "StagedRuntime", lambda cancel: next(runtimes))
        gc.freeze()  # or each comparison would search all that earlier tests have left
        yield
        gc.unfreeze()


def compared(a, b, **options):
    return compare_files(a, b, Options.from_user(**options))


def names(parting):
    return {pair.b.name: pair.a.name for pair in parting.pairs}


def scaled(model, name, factor):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (each for each in copy.graph.initializer if each.name == name)
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array * factor, array.dtype), name))
    return copy


def scrambled(model):
    graph = model.graph
    for each in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        each.name = each.name and each.name.encode().hex()
    for node in graph.node:
        for listed in (node.input, node.output):
            listed[:] = [name.encode().hex() for name in listed]
    return model


def convolutions(is_folded):
    """Four residual blocks. Folded, each Conv keeps its name and takes the value of its BatchNorm."""
    rng, weights, lines = np.random.default_rng(0), {"zero": np.zeros(4, "f"), "one": np.ones(4, "f")}, []
    for k in range(4):
        w, gain, bias = (
            rng.normal(*each).astype("f") for each in [(0, 0.2, (4, 4, 3, 3)), (1, 0.2, 4), (0, 0.2, 4)]
        )
        weights |= {f"w{k}": w * gain[:, None, None, None] if is_folded else w, f"g{k}": gain, f"b{k}": bias}
        lines += [
            f"[conv{k}] c{k} = Conv<pads=[1,1,1,1]>(x{k}, w{k}{f', b{k}' * is_folded})",
            f"n{k} = BatchNormalization<epsilon=0.0>(c{k}, g{k}, b{k}, zero, one)" * (not is_folded),
            f"[relu{k}] r{k} = Relu({'c' if is_folded else 'n'}{k})  [add{k}] x{k + 1} = Add(x{k}, r{k})",
        ]
    return parse(f"g (float[1,4,6,6] x0) => (float[1,4,6,6] x4) {{ {' '.join(lines)} }}", weights=weights)


def test_a_reused_name_is_paired_by_its_value():
    parting = compared(convolutions(False), convolutions(True))
    assert (parting.first, parting.worst, parting.status) == (None, None, 0)
    assert [names(parting)[f"c{k}"] for k in range(4)] == ["n0", "n1", "n2", "n3"]


@pytest.mark.parametrize("factor", [1.01, 5])
def test_one_broken_conv_among_folded_ones_is_named_alone_whatever_the_names(factor):
    parting = compared(convolutions(False), scrambled(scaled(convolutions(True), "w1", factor)))
    assert (parting.first.a.name, parting.first.layer.node.name) == ("n1", "conv1")
    assert parting.losers == [parting.first]
    assert len(parting.pairs) == 13
    assert "conv2" not in "".join(parting.lines())


def test_the_folded_model_may_come_first():
    parting = compared(convolutions(True), scaled(convolutions(False), "w2", 1.2))
    assert [(pair.a.name, pair.b.name) for pair in parting.losers] == [("c2", "n2")]


def test_figures_cover_all_samples_of_any_size():
    text = "g (float[n,3] x) => (float[n,3] y) {{ y = {}(x) }}"
    samples = [np.array([[3, -1, 2]], "f"), np.array([[-5, 1, 2], [1, 2, 3]], "f")]
    parting = compared(
        parse(text.format("Relu")), parse(text.format("Abs")), inputs=[{"x": x} for x in samples]
    )
    row = parting.report()["first"]
    assert row["error"] == pytest.approx((26 / 32) ** 0.5)
    assert row["sqnr"] == pytest.approx(10 * np.log10(32 / 26))
    assert row["cosine"] == pytest.approx((32 / 58) ** 0.5)
    assert row["top1"] == pytest.approx(2 / 3)


def test_pairs_through_layouts_of_equal_sizes_and_a_turned_input():
    first = parse(
        """g (float[n,3,4,4] x) => (float[n,4,4,4] y) {
            c = Conv(x, w)  s = Sigmoid(c)  m = Mul(s, c)  y = Conv(m, v) }""",
        weights={"w": (4, 3, 1, 1), "v": (4, 4, 1, 1)},
    )
    second = parse(
        """g (float[n,4,4,3] u) => (float[n,4,4,4] z) {
            t = Transpose<perm=[0,3,1,2]>(u)  d = Conv(t, w)  e = Transpose<perm=[0,2,3,1]>(d)
            f = Sigmoid(e)  g = Mul(f, e)  h = Transpose<perm=[0,3,1,2]>(g)  z = Conv(h, v) }""",
        weights={"w": (4, 3, 1, 1), "v": (4, 4, 1, 1)},
    )
    parting = compared(first, scaled(second, "v", 2))
    assert names(parting) == dict(zip("utdefghz", "xxccsmmy", strict=True))
    assert parting.first.b.name == "z"


def test_transposes_that_only_one_model_has_before_a_fault_share_the_figures_of_what_they_read():
    text = "g (float[2,3] x) => (float[2,3] y) {{ r = Relu(x)  {}  y = MatMul({}, w) }}"
    first = parse(text.format("t = Transpose(r)  u = Transpose(t)", "u"), weights={"w": (3, 3)})
    fault = compared(first, scaled(parse(text.format("", "r"), weights={"w": (3, 3)}), "w", 2)).first
    assert {point.name: fault.standing_for(point).a.name for point in fault.ours} == {
        "y": "y",
        "u": "r",
        "t": "r",
    }


def test_a_wrong_perm_is_no_change_of_layout():
    text = "g (float[4,4,4] x) => (float[4,4,4] y) {{ t = Transpose<perm={}>(x)  y = Softmax(t) }}"
    assert compared(parse(text.format([1, 2, 0])), parse(text.format([2, 0, 1]))).first.a.name == "t"


def test_a_factor_that_was_moved_is_no_difference():
    text = "g (float[5,4] x) => (float[4,5] y) <float k = {{0.25}}> {{ m = MatMul(x, w)  r = Relu(m) {} }}"
    first = parse(text.format("t = Transpose(r)  y = Mul(t, k)"), weights={"w": (4, 4)})
    second = parse(text.format("y = Transpose(r)"), weights={"w": (4, 4)})
    assert compared(first, scaled(second, "w", 0.25)).first is None
    assert compared(first, scaled(second, "w", 0.3)).first.a.name == "m"


def test_a_scaled_weight_is_found_though_a_norm_hides_it():
    text = "g (float[5,8] x) => (float[5,8] y) { m = MatMul(x, w)  y = LpNormalization(m) }"
    parting = compared(model := parse(text, weights={"w": (8, 8)}), scaled(model, "w", 2))
    assert parting.first.a.name == "m"
    assert parting.headline.startswith("The outputs agree")


def test_float16_overflows_as_it_would_and_the_json_is_strict():
    text = "g ({0}[4] x) => ({0}[4] y) {{ s = Mul(x, x)  y = Div(s, x) }}"
    inputs = {"x": np.array([1, 2, 300, 4], "f")}
    parting = compared(parse(text.format("float")), parse(text.format("float16")), inputs=inputs)
    report = json.loads(json.dumps(parting.report(), allow_nan=False))
    assert report["first"] == report["worst"]
    assert (report["first"]["a"], report["first"]["sqnr"]) == ("s", -200)
    assert report["tensors"][0]["sqnr"] == 200


def quantized(model, folder, form, **settings):
    class Reader(quantization.CalibrationDataReader):
        samples = iter([random_feeds(model)])

        def get_next(self):
            return next(self.samples, None)

    onnx.save(model, folder / "float.onnx")
    paths = folder / "float.onnx", folder / "quantized.onnx"
    if form == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8, **settings)
    else:
        quantization.quantize_static(*paths, Reader(), quantization.QuantFormat[form], **settings)
    return onnx.load(paths[1])


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_spoiled_scale_is_worst_and_an_absorbed_relu_is_not(form, tmp_path):
    model = convolutions(True)
    sound, inputs = quantized(model, tmp_path, form), random_feeds(model)
    parting = compared(convolutions(False), sound, inputs=inputs)
    assert max(pair.error for pair in parting.pairs) < 0.05
    assert {pair.a.name for pair in parting.pairs} == {
        *(f"r{k}" for k in range(4)),
        *(f"x{k}" for k in range(5)),
    }
    spoiled = scaled(sound, "r2_scale" if form == "QDQ" else "c2_scale", 0.2)
    parting = compared(model, scrambled(spoiled), inputs=inputs)
    assert parting.worst.a.name == "r2"
    # Its result stays quantized unless the Add that reads it is left out too.
    assert parting.excluded(1) == ["conv2", "relu2", "add2"]


def test_a_relu_that_the_quantizer_of_a_transpose_absorbed_is_followed_behind_a_fault(tmp_path):
    text = """g (float[1,4,6,6] x) => (float[1,6,6,4] y) {
        a = Conv(x, u)  c = Conv(a, w)  t = Transpose<perm=[0,2,3,1]>(c)  r = Relu(t)  y = MatMul(r, v) }"""
    model = parse(text, weights={"u": (4, 4, 1, 1), "w": (4, 4, 1, 1), "v": (4, 4)})
    spoiled = scrambled(scaled(quantized(model, tmp_path, "QDQ"), "a_scale", 0.1))
    parting = compared(model, spoiled, inputs=random_feeds(model))
    assert [pair.a.name for pair in parting.losers if pair.own.error > 0.05] == ["a"]


def test_the_quantizer_knows_the_names_to_exclude_even_of_a_gemm_that_it_splits(tmp_path):
    wide = np.random.default_rng(0).normal(size=(8, 8)).astype("f")
    wide[0, 0] = 500
    text = """g (float[4,8] x) => (float[4,8] y) {
        [fine] a = Gemm(x, w, b)  [cut] m = Mul(a, mask)  [coarse] y = Gemm(m, v, b) }"""
    model = parse(
        text, weights={"w": (8, 8), "b": (8,), "v": wide, "mask": np.arange(8, dtype="f").clip(0, 1)}
    )
    feeds = random_feeds(model)
    parting = compared(model, quantized(model, tmp_path, "dynamic"), inputs=feeds)
    assert parting.worst.layer.node.name == "coarse"
    better = quantized(model, tmp_path, "dynamic", nodes_to_exclude=parting.excluded(1))
    assert (
        tally(run(model, feeds)[0].ravel(), run(better, feeds)[0].ravel()).sqnr > parting.outputs[0].sqnr + 20
    )


def test_a_layer_that_only_amplifies_is_worst_but_does_not_lose_most():
    text = """g (float[4,8] x) => (float[4,8] y) <float k = {8}> {
        [dense] m = MatMul(x, w)  s = Mul(m, k)  [soft] p = Softmax(s)  [last] y = MatMul(p, v) }"""
    model = parse(text, weights={"w": (8, 8), "v": (8, 8)})
    parting = compared(model, scaled(model, "w", np.linspace(0.99, 1.01, 8)))
    assert parting.worst.layer.node.name == "soft"
    assert parting.excluded() == ["dense"]


def test_a_second_fault_is_named_behind_a_larger_first():
    parting = compared(convolutions(False), scaled(scaled(convolutions(True), "w0", 2), "w3", 1.01))
    assert [pair.layer.node.name for pair in parting.losers] == ["conv0", "conv3"]


def test_outputs_without_a_finite_number_prove_nothing():
    model = parse("g (float[2] x) => (float[2] y) { y = Sqrt(x) }")
    assert compared(model, model, inputs={"x": -np.ones(2)}).status == 2


def test_samples_may_have_the_names_of_the_second_model_which_may_fix_a_size():
    first = parse("g (float[n,3] x) => (float[n,3] y) { y = Relu(x) }")
    second = parse("g (float[5,3] u) => (float[5,3] v) { v = Relu(u) }")
    assert (
        compared(first, second).status == compared(first, second, inputs={"u": np.ones((5, 3))}).status == 0
    )


def test_no_weight_stays_in_memory_while_the_models_run(tmp_path):
    onnx.save(
        parse("g (float[1,7] x) => (float[1,313] y) { y = MatMul(x, w) }", weights={"w": (7, 313)}),
        tmp_path / "m",
    )
    alive = []

    def tell(stage):
        if stage in ("reading the first model", "pairing the tensors"):
            alive.append(sum(type(each) is Tensor and each.shape == (7, 313) for each in gc.get_objects()))

    compare_files(tmp_path / "m", tmp_path / "m", Options(), tell=tell)
    assert alive == [0, 0]


def test_models_that_take_other_inputs_get_one_line():
    text = "g (float[{0}] x) => (float[{0}] y) {{ y = Relu(x) }}"
    with pytest.raises(InputError, match=r"the second model takes `x` float\[3\], but the first"):
        compared(parse(text.format(2)), parse(text.format(3)))


@pytest.mark.parametrize("shape", [(3, 2, 4, 5), (2, 20, 3), (6, 20), (120,)])
def test_a_layout_finds_single_elements_where_it_would_move_them(shape):
    ours = np.arange(120).reshape(2, 3, 4, 5)
    for a, b in ((ours, shape), (ours.reshape(shape), ours.shape)):
        for layout in layouts_between(a.shape, b):
            assert layout.applied(a).tolist() == layout.places(np.arange(120)).tolist()
    merged = ours.transpose(0, 2, 3, 1).reshape(2, 20, 3)
    assert any(
        (each.applied(merged) == ours.ravel()).all() for each in layouts_between(merged.shape, ours.shape)
    )


def test_a_mask_hides_no_error_and_makes_none():
    a, b = np.array([3, 4, -3e38], "f"), np.array([3, 5, -np.inf], "f")
    assert tally(a, b).error == pytest.approx(0.2)
    assert tally(np.array([-2e4, -3e4], "f"), np.array([-4e4, -6e4], "f")).error == 1


def test_the_classes_of_an_image_are_its_channels():
    a = np.zeros((1, 2, 3, 3), "f")
    b = a.copy()
    b[0, 1, 0, 0] = 1
    assert top1_agreement(a, b) == (8, 9)


def test_an_output_that_agrees_is_not_blamed_for_the_inside_of_its_inlined_branch():
    scan = """last, all = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_output_axes=[1],
        body = b (float[2,4,3] state, float[2,4,3] row) => (float[2,4,3] sum, float[2,4,3] each) {
            sum = Add(state, row)  each = Softmax<axis=0>(row) }>"""
    inside = f"first = Gather<axis=-1>(x, zero)  {scan}  OUT = Softmax<axis=1>(last)"
    branch = f"""y = If(yes) <then_branch = t () => (float[2,4,3] p) {{ {inside.replace("OUT", "p")} }},
        else_branch = e () => (float[2,4,3] q) {{ q = Gather<axis=-1>(x, zero) }}>"""
    head = "g (float[2,4,3,1] x) => (float[2,4,3] y) <bool yes = {1}, int64 zero = {0}>"
    parting = compared(*(parse(f"{head} {{ {body} }}") for body in (branch, inside.replace("OUT", "y"))))
    assert not any(pair.differs for pair in parting.pairs) and names(parting)["y"] == "y"
