"""`--precision float16`, judged by ONNX's reference evaluator, which computes in float16 itself."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import passlens
from optimizer.engine.options import Options
from optimizer.engine.rule import Fidelity
from optimizer.files.loading import load
from optimizer.ir.functions import nodes_in
from optimizer.passes.precision.search import culprits
from optimizer.run.pipeline import Run
from tests.harness import assert_same_outputs, faults, ops, parse, random_feeds, reasons, run

RNG = np.random.default_rng(0)
WEIGHTS = {name: (RNG.standard_normal((64, 64)) / 8).astype(np.float32) for name in "UVW"}
X = {"x": RNG.standard_normal((4, 64)).astype(np.float32)}


def model_of(body, inputs="", outputs="float[4,64] y", opset=18, **weights):
    used = {name: array for name, array in WEIGHTS.items() if f"{name})" in body}
    scalars = {name: np.asarray(value, np.float32) for name, value in weights.items()}
    return parse(f"g (float[4,64] x{inputs}) => ({outputs}) {{ {body} }}", opset, used | scalars)


def halved(model, feeds=X, unseen=(), every_step=False, **options):
    """Checks the interface, and the outputs in true float16, also on inputs that did not decide."""
    result = passlens.optimize(model, precision="float16", **{"inputs": feeds, **options})
    assert not faults(result)
    for k in range(1, len(result.steps) + 1) if every_step else [len(result.steps)]:
        after = result.model_at(k)
        onnx.checker.check_model(after, full_check=True)
        assert list(after.graph.input) == list(model.graph.input)
        assert list(after.graph.output) == list(model.graph.output)
        assert_same_outputs(model, after, feeds, tolerance=1e-2)
    for each in (feeds, *unseen):
        with np.errstate(all="ignore"):
            actual = ReferenceEvaluator(result.model).run(None, each)
        for want, got in zip(run(model, each), actual, strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-2 * np.abs(want).max())
    return result


def computing_in(result, dtype):
    nodes = result.trace.graph.sorted_nodes()
    return [n.op_type for n in nodes if n.op != "Cast" and n.output.dtype == dtype]


def singles(result):
    return computing_in(result, TensorProto.FLOAT)


def halves(result):
    return computing_in(result, TensorProto.FLOAT16)


def weight_types(result):
    graphs = [result.model.graph, *(a.g for n in nodes_in(result.model.graph.node) for a in n.attribute)]
    return [t.data_type for graph in graphs for t in graph.initializer if np.prod(t.dims) >= 4096]


LAYERS = "[one] a = MatMul(x, U) b = Relu(a) [two] c = MatMul(b, V) d = Tanh(c) [three] y = MatMul(d, W)"


def test_converts_in_lossy_steps_with_a_cast_at_each_end():
    result = halved(model_of(LAYERS), every_step=True)
    assert ops(result) == ["Cast", "MatMul", "Relu", "MatMul", "Tanh", "MatMul", "Cast"]
    assert weight_types(result) == [TensorProto.FLOAT16] * 3
    assert [(step.fidelity, len(step.edited)) for step in result.steps] == [
        (Fidelity.LOSSY, n) for n in (2, 2, 1)
    ]
    assert [node.output[0] for node in result.model.graph.node[1:5]] == list("abcd")
    assert "Made-up" not in reasons(result)
    assert "Converted 5 nodes to float16, with 2 Casts" in reasons(result)


def test_steps_can_be_skipped_or_cut_short():
    assert singles(halved(model_of(LAYERS), skip_step=2)) == ["MatMul", "Tanh"]
    assert halves(halved(model_of(LAYERS), stop_after=1)) == ["MatMul", "Relu"]


def test_what_overflows_stays_and_its_weights_are_still_halved():
    body = "a = MatMul(x, U) b = Mul(a, big) c = Relu(b) d = MatMul(c, V) e = Div(d, big) y = MatMul(e, W)"
    result = halved(model_of(body, big=9000), unseen=[{"x": 3 * X["x"]}], passes="precision")
    assert singles(result) == ["Mul", "Relu", "MatMul"]
    assert weight_types(result) == [TensorProto.FLOAT16] * 3
    assert "would overflow float16 at 4 times its size" in reasons(result)


def test_the_nodes_between_two_kept_ones_stay_to_save_casts():
    body = "a = MatMul(x, U) b = Softmax(a) c = Tanh(b) d = Neg(c) e = Softmax(d) y = MatMul(e, W)"
    result = halved(model_of(body), keep_float32="Softmax")
    assert singles(result) == ["Softmax", "Tanh", "Neg", "Softmax"]
    assert ops(result).count("Cast") == 4
    assert "would take more Casts" in reasons(result)


RMS = "a = MatMul(x, U) s = Mul(a, a) m = ReduceMean<axes=[1]>(s) {} n = Div(a, r) y = MatMul(n, W)"


def test_made_up_inputs_are_admitted_and_keep_sums_of_squares():
    model = model_of(RMS.format("r = Sqrt(m)"), opset=13)
    result = halved(model, inputs=None, unseen=[{"x": 500 * X["x"]}])
    assert singles(result)[:3] == ["Mul", "ReduceMean", "Sqrt"]
    assert "Made-up inputs decided" in reasons(result)
    assert singles(halved(model)) == []


@pytest.mark.parametrize(
    "variance",
    ["e = Add(m, k)", "u = ReduceMean<axes=[1]>(a) v = Mul(u, u) d = Sub(m, v) e = Max(d, k)"],
)
def test_a_sum_of_squares_is_kept_up_to_its_root(variance):
    model = model_of(RMS.format(f"{variance} r = Sqrt(e)"), opset=13, k=1e-3)
    assert "Sqrt" in singles(halved(model, inputs=None, unseen=[{"x": 3000 * X["x"]}]))


@pytest.mark.parametrize(("guard", "opset"), [("e = Add(m, eps)", 13), ("e = Clip<min=1e-12>(m)", 10)])
def test_an_epsilon_still_guards_a_division(guard, opset):
    model = model_of(RMS.format(f"{guard} r = Sqrt(e)"), opset=opset, eps=1e-12)
    assert halves(halved(model, unseen=[{"x": 0 * X["x"]}])) == ["MatMul", "MatMul"]


def test_a_mask_is_kept_though_the_inputs_masked_nothing():
    body = "a = MatMul(x, U) f = Mul(hide, fill) b = Add(a, f) c = Softmax(b) y = MatMul(c, W)"
    model = model_of(body, ", float[4,1] hide", fill=-3.4e38)
    nothing, row = (X | {"hide": np.float32(each).reshape(4, 1)} for each in ([0, 0, 0, 0], [0, 1, 0, 0]))
    assert singles(halved(model, nothing, [row])) == ["Mul", "Gemm", "Softmax"]


def test_a_mask_that_the_caller_adds_is_kept_too():
    body = "a = MatMul(x, U) b = Add(a, mask) c = Softmax(b) y = MatMul(c, W)"
    nothing, rows = (X | {"mask": np.full((4, 64), fill, np.float32)} for fill in (0, -3e38))
    result = halved(model_of(body, ", float[4,64] mask"), nothing, [rows], passes="precision")
    assert singles(result) == ["Add", "Softmax"]


def test_a_bound_that_stands_for_none_is_no_mask():
    assert singles(halved(model_of("a = MatMul(x, U) y = Clip(a, low, high)", low=-1, high=3.4e38))) == []


@pytest.mark.parametrize(
    ("body", "weights", "words"),
    [
        ("a = MatMul(x, T) b = Mul(a, k) c = Tanh(b)", {"T": WEIGHTS["U"] / 3e4, "k": 3e4}, "subnormal"),
        ("a = Mul(x, k) b = Mul(a, a) c = Sqrt(b)", {"k": 1e-3}, "underflow"),
        ("a = Add(x, k) b = Relu(a) c = Sub(b, k)", {"k": 1000}, "cancels the leading digits"),
        ("a = MatMul(x, U) b = Mul(a, k) c = Floor(b)", {"k": 3}, "whole step"),
        ("a = Mul(x, k) b = Greater(a, k) c = Where(b, x, k)", {"k": 0.1}, "whole step"),
        ("a = Mul(x, k) c = Sin(a)", {"k": 300}, "digits of its angle"),
    ],
)
def test_what_loses_too_much_stays_with_its_reason(body, weights, words):
    unseen = [{"x": RNG.standard_normal((4, 64)).astype(np.float32)} for _ in range(8)]
    result = halved(model_of(f"{body} y = MatMul(c, W)", **weights), unseen=unseen, passes="precision")
    assert words in reasons(result, "convert_to_float16")
    assert halves(result)[-1] == "MatMul"


def test_positions_beyond_those_seen_stay_whole():
    body = "p = Cast<to=1>(at) q = Cast<to=1>(base) d = Sub(p, q) b = Add(x, d) y = MatMul(b, W)"
    model = model_of(body, ", int64[1] at, int64[1] base")
    near, far = (X | {"at": np.array([n + 1]), "base": np.array([n])} for n in (2, 5000))
    assert "Sub" in singles(halved(model, near, [far]))


def test_the_measurement_finds_a_loss_that_no_range_shows():
    # The last layer takes the difference of two nearly equal columns.
    twins = np.repeat(WEIGHTS["V"][:, :32], 2, axis=1) + WEIGHTS["W"] / 300
    differences = np.kron(np.eye(32), [[1, 1], [-1, -1]])
    body = "a = MatMul(x, U) b = Tanh(a) [twins] c = MatMul(b, T) [differences] y = MatMul(c, D)"
    result = halved(model_of(body, T=twins, D=differences))
    assert (halves(result), singles(result)) == (["MatMul", "Tanh"], ["MatMul", "MatMul"])
    assert "loses too much on the inputs" in reasons(result)
    assert sorted(weight_types(result)) == [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.FLOAT16]
    assert singles(passlens.optimize(result.model_at(0), precision="float16", inputs=X, tolerance=0.9)) == []


@pytest.mark.parametrize("bad", [{3}, {0, 99}, {49, 50}])
def test_group_testing_finds_few_culprits(bad):
    def alone(parts):
        return 5.0 * len(bad.intersection(parts)) + len(parts) / 1000

    def together(parts):
        return np.inf if bad.issubset(parts) else 0.0

    assert set(culprits([1] * 100, alone(range(100)), alone, 48)) == bad
    if max(bad) - min(bad) < 2:
        assert bad <= set(found := culprits([1] * 100, np.inf, together, 48)) and len(found) <= 8


CONV = """g (float[1,8,6,6] x) => (float[1,64,4,4] y) {
    [first] a = Conv<pads=[1,1,1,1]>(x, A)
    [norm] b = BatchNormalization(a, s, t, t, s)
    c = Relu(b)
    [second] y = Conv(c, B)
}"""


def convolutions():
    return parse(CONV, 15, {"A": (8, 8, 3, 3), "B": (64, 8, 3, 3), "s": np.full(8, 2, np.float32), "t": (8,)})


@pytest.mark.parametrize("options", [{}, {"layout": "nhwc"}, {"target": "qnn"}, {"opset": 11}])
def test_a_fused_node_is_kept_by_its_original_name(options):
    model = convolutions()
    result = passlens.optimize(model, precision="float16", keep_float32="norm", **options)
    assert not faults(result)
    assert_same_outputs(model, result.model, random_feeds(model), tolerance=1e-2)
    types = {node.label: node.output.dtype for node in result.trace.graph.nodes() if node.op_type == "Conv"}
    assert types == {"first": TensorProto.FLOAT, "second": TensorProto.FLOAT16}


def test_a_named_node_keeps_its_weights():
    result = halved(model_of(LAYERS), keep_float32=["two"])
    assert sorted(weight_types(result)) == [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.FLOAT16]


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(passlens.InputError, match="no operator or node 'tow'.* two"):
        passlens.optimize(model_of(LAYERS), precision="float16", keep_float32="tow")
    assert "--keep-float32 does nothing without" in reasons(
        passlens.optimize(model_of(LAYERS), keep_float32="two")
    )


def test_a_branch_is_converted_if_the_inputs_take_it():
    body = """y = If(c) <then_branch = t () => (float[4,64] p) { a = MatMul(x, U) p = Relu(a) },
        else_branch = e () => (float[4,64] q) { b = MatMul(x, V) q = Tanh(b) }>"""
    taken, other = (X | {"c": np.array(each)} for each in (True, False))
    result = halved(model_of(body, ", bool c"), taken, [other], every_step=True)
    assert sorted(halves(result)) == ["MatMul", "Relu"]
    assert weight_types(result) == [TensorProto.FLOAT16] * 2


def test_a_loop_keeps_its_sum_in_float32():
    body = """y = Loop(n, go, x) <body = b (int64 i, bool on, float[4,64] s) => (bool still, float[4,64] r) {
        still = Identity(on) t = Tanh(s) a = MatMul(t, U) b = Abs(a) r = Add(s, b) }>"""
    few, many = (X | {"n": np.array(n), "go": np.array(True)} for n in (2, 1500))
    result = halved(model_of(body, ", int64 n, bool go"), few, [many])
    assert "MatMul" in halves(result) and "Add" in singles(result)


def test_functions_quantized_parts_and_overridable_weights_keep_their_types():
    text = """<ir_version: 10, opset_import: ["": 19, "own": 1]>
    g (float[4,64] x, float[64,64] V) => (float[4,64] y) {
        q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear(Q, scale, zero) a = MatMul(d, w)
        b = own.Layer(a, U) y = MatMul(b, V)
    }
    <domain: "own", opset_import: ["": 19]> Layer (x, w) => (y) { t = MatMul(x, w) y = Tanh(t) }"""
    levels = {"scale": np.array(0.03, np.float32), "zero": np.array(0, np.int8)}
    levels["Q"] = RNG.integers(-9, 9, (64, 64)).astype(np.int8)
    result = halved(parse(text, weights={"U": WEIGHTS["U"], "V": WEIGHTS["V"], **levels}))
    assert halves(result) == ["MatMul"]
    types = {tensor.name: tensor.data_type for tensor in result.model.graph.initializer}
    assert [types[name] for name in "UV"] == [TensorProto.FLOAT16, TensorProto.FLOAT]
    assert "--freeze-initializers" in reasons(result)


def test_a_model_that_is_partly_float16_loses_its_casts_but_not_its_islands():
    body = """h = Cast<to=10>(x) a = Tanh(h) w = Cast<to=1>(a) s = Softmax(w) n = Cast<to=10>(s)
        b = Neg(n) c = Cast<to=1>(b) y = MatMul(c, W)"""
    result = halved(model_of(body))
    assert ops(result) == ["Cast", "Tanh", "Cast", "Softmax", "Cast", "Neg", "MatMul", "Cast"]
    assert halved(result.model).steps == []


def test_the_scales_of_a_resize_keep_their_type():
    text = """g (float[1,8,6,6] x) => (float[1,8,8,8] y) {
        a = Conv(x, A) b = Resize(a, roi, scales) y = LeakyRelu(b) }"""
    weights = {"A": (8, 8, 3, 3), "roi": np.float32([0] * 4 + [1] * 4), "scales": np.float32([1, 1, 2, 2])}
    model = parse(text, 11, weights)
    assert halves(halved(model, random_feeds(model))) == ["Conv", "Resize", "LeakyRelu"]


def test_an_operator_without_float16_in_its_opset_stays():
    result = halved(model_of("a = MatMul(x, U) b = Celu(a) y = MatMul(b, W)", opset=12))
    assert singles(result) == ["Celu"]
    assert "opset 12 has no Celu of float16" in reasons(result)


@pytest.mark.parametrize("opset", [11, 18])
def test_an_operator_whose_definition_needs_float32_stays(opset):
    body = "a = MatMul(x, U) b = MeanVarianceNormalization<axes=[1]>(a) y = MatMul(b, W)"
    result = halved(model_of(body, opset=opset))
    assert singles(result) == ["MeanVarianceNormalization"]
    assert "float32 constants" in reasons(result)


def test_random_operators_draw_the_same_numbers_in_each_trial():
    model = model_of("a = MatMul(x, U) r = RandomNormalLike(x) b = Add(a, r) y = MatMul(b, W)")
    assert singles(passlens.optimize(model, precision="float16")) == ["RandomNormalLike"]


def test_a_model_that_cannot_run_is_left_alone():
    text = """<ir_version: 10, opset_import: ["": 18, "vendor": 1]>
    g (float[4,64] x) => (float[4,64] y) { a = MatMul(x, U) y = vendor.Op(a) }"""
    result = passlens.optimize(parse(text, weights={"U": WEIGHTS["U"]}), precision="float16")
    assert result.steps == []
    (notice,) = [remark.reason for remark in result.remarks if remark.notice]
    assert notice.startswith("Nothing is converted to float16") and "\n" not in notice


def test_external_weights_are_halved(tmp_path):
    onnx.save(model_of(LAYERS), tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    _, data = passlens.optimize(tmp_path / "in.onnx", precision="float16").save(tmp_path / "out.onnx")
    assert data.stat().st_size * 2 == (tmp_path / "in.data").stat().st_size
    stored = numpy_helper.to_array(onnx.load(tmp_path / "out.onnx").graph.initializer[0])
    np.testing.assert_array_equal(stored, WEIGHTS["U"].astype(np.float16))


def test_the_report_is_the_same_each_time_and_holds_no_measured_value():
    model = model_of("a = Mul(x, k) y = MatMul(a, W)", k=30000)
    first, second = (
        passlens.optimize(model, precision="float16", inputs={"x": X["x"] * k}, passes="precision")
        for k in (1, 2)
    )
    assert json.dumps(first.report()["steps"]) == json.dumps(second.report()["steps"])
    assert reasons(first, "convert_to_float16") == reasons(second, "convert_to_float16") != ""


def test_a_run_can_be_cancelled_while_it_measures(monkeypatch):
    options = Options.from_user(precision="float16", inputs=X)
    cancelled = Run(load(model_of(LAYERS), options), options)
    monkeypatch.setattr(
        "optimizer.run.measuring.truly_float16", lambda program: cancelled.cancel() or program
    )
    trace = cancelled.finish()
    assert trace.steps == [] and not faults(trace)
