import json
import threading

import numpy as np
import onnx
import pytest

import passlens
from optimizer.debug.verify.comparison import read_io, verify_files, verify_result
from optimizer.debug.verify.verdict import Status
from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.runtimes import onnx_runtime, runtime
from tests.harness import parse


def verdict(text, old="", new="", weights=None, io=None, **options):
    """Of a model against itself with one piece of its text replaced."""
    assert old in text
    a, b = parse(text, weights=weights), parse(text.replace(old, new), weights=weights)
    return verify_files(a, b, Options.from_user(**options), io)


SCALED = "g (float[n,3] x) => (float[n,3] y) <float k = {1.0}> { y = Mul(x, k) }"


def test_equal_models_pass_at_two_sizes():
    found = verdict(SCALED)
    assert found.status == 0
    assert found.runs == ("`x` [2, 3]", "`x` [1, 3]")
    assert found.lines()[:2] == ["Same outputs in 2 runs.", "  `y`: same (error 0, tolerance 1e-4)"]


def test_a_small_error_fails_and_names_the_tolerance_that_allows_it():
    found = verdict(SCALED, "1.0", "1.0005")
    assert found.status == 1
    assert found.outputs[0].error == pytest.approx(5e-4, rel=0.01)
    assert "--tolerance 1e-3" in found.reason
    assert verdict(SCALED, "1.0", "1.0005", tolerance=1e-3).status == 0


@pytest.mark.parametrize(
    ("body", "tolerance"),
    [
        ("h = Cast<to=10>(x)  y = Cast<to=1>(h)", 1e-2),
        ("q = QuantizeLinear(x, k)  y = DequantizeLinear(q, k)", 2e-2),
    ],
)
def test_only_the_coarse_output_gets_the_wide_tolerance(body, tolerance):
    text = f"g (float[9] x) => (float[9] y, float[9] z) <float k = {{0.1}}> {{ {body}  z = Abs(x) }}"
    assert [output.tolerance for output in verdict(text).outputs] == [tolerance, 1e-4]


def test_a_mask_value_hides_no_error():
    text = """g (float[4] x) => (float[4] y) <bool[4] keep = {1,1,0,0}, float fill = {-1e9}> {
        a = Sigmoid(x)  y = Where(keep, a, fill) }"""
    assert verdict(text, "Sigmoid", "Tanh").status == 1


def test_an_output_that_amplifies_rounding_is_neither_a_pass_nor_a_failure():
    text = "g (float[99] x) => (float[99] y) <float k = {1000000.0}> { a = Mul(x, k)  y = Sin(a) }"
    found = verdict(text, "1000000.0", "1000000.06")
    assert found.status == 2
    assert "--tolerance" in found.reason


def test_a_baked_in_size_fails():
    text = "g (float[n,6] x) => (float[n,2,3] y) <int64[3] s = {-1,2,3}> { y = Reshape(x, s) }"
    found = verdict(text, "{-1,", "{2,")
    assert found.status == 1
    assert "fails in run 2" in found.reason


def test_a_pinned_second_model_is_run_at_its_size():
    found = verdict(SCALED, "[n,3]", "[5,3]")
    assert (found.status, found.runs[0]) == (0, "`x` [5, 3]")
    assert "one size only" in found.notes[0]


def test_a_default_that_was_taken_for_a_constant_fails():
    text = """g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}, float[2] c = {1,2}> {
        y = Add(x, w) }"""
    assert verdict(text, "Add(x, w)", "Add(x, c)").status == 1


def test_nan_in_other_places_differs():
    text = "g (float[20] x) => (float[20] y) { a = Identity(x)  y = Sqrt(a) }"
    assert verdict(text).status == 0
    assert "NaN" in verdict(text, "Identity", "Abs").reason


@pytest.mark.parametrize("body", ["a = Sub(x, x)  y = Div(a, a)", "a = IsNaN(x)  y = Compress(x, a)"])
def test_outputs_without_a_number_prove_nothing(body):
    found = verdict(f"g (float[4] x) => (float[k] y) {{ {body} }}")
    assert found.status == 2
    assert found.headline.startswith("The check proves nothing") and "--inputs" in found.reason


@pytest.mark.parametrize("body", ["a = Neg(x)  y = Sqrt(a)", "a = IsNaN(x)  y = Compress(x, a)"])
def test_one_such_output_on_the_users_inputs_is_no_pass(body):
    text = f"g (float[4] x) => (float[k] y, float[4] z) {{ {body}  z = Abs(x) }}"
    found = verdict(text, inputs={"x": np.ones(4)})
    assert [output.status.word for output in found.outputs] == ["unknown", "same"]
    assert found.status == 2 and "not compared" in found.reason
    assert found.report()["outputs"][0]["error"] is None


def test_a_blank_tensor_in_a_sequence_is_no_pass():
    text = """g (float[4] x) => (seq(float[4]) y) { a = Sub(x, x)  b = Div(a, a)
        y = SequenceConstruct(x, b) }"""
    assert verdict(text).status == 2


def test_an_output_that_is_declared_empty_has_only_its_shape_to_compare():
    assert verdict("g (float[0,3] x) => (float[0,3] y) { y = Abs(x) }").status == 0


def test_says_when_an_output_hardly_depends_on_the_inputs():
    text = "g (float[n,3] x) => (float[n,3] y) <float k = {1e6}> { y = Add(x, k) }"
    assert "hardly depends" in verdict(text).outputs[0].note


def test_falls_back_to_positive_values():
    text = "g (float[30] x) => (float y) { a = Log(x)  y = ReduceSum<keepdims=0>(a) }"
    assert verdict(text).status == 0


def test_random_operators_get_equal_seeds_and_never_pass_when_they_differ():
    text = (
        "g (float[8] x) => (float[8] y) { r = RandomNormalLike(x)  s = RandomNormalLike(x)  y = Sub(r, s) }"
    )
    assert verdict(text).status == 0
    found = verdict(text, "Sub(r, s)", "Sub(r, r)")
    assert found.status == 2 and "random" in found.reason


@pytest.mark.parametrize("kind", ["int64", "float"])
def test_indices_cover_their_table_and_stay_inside_it(kind):
    text = f"""g ({kind}[n,s] a) => (float[n,s,2] y) <int64 two = {{2}}, int64 cap = {{99}}> {{
        b = Cast<to=7>(a)  c = Add(b, two)  y = Gather(table, c) }}"""
    weights = {"table": (50, 2)}
    assert verdict(text, weights=weights).status == 0
    clipped = text.replace("{99}", "{30}").replace(
        "y = Gather(table, c)", "d = Min(c, cap) y = Gather(table, d)"
    )
    assert verify_files(parse(text, weights=weights), parse(clipped, weights=weights), Options()).status == 1


def test_a_mask_has_both_values():
    text = """g (float[n,s] x, int64[n,s] m) => (float[n,s] y) {
        keep = Cast<to=9>(m)  other = Neg(x)  y = Where(keep, x, other) }"""
    assert verdict(text, "keep, x, other", "keep, x, x").status == 1
    assert verdict(text, "keep, x, other", "keep, other, other").status == 1


def test_a_switch_takes_both_branches():
    text = """g (float[3] x, int64 rate) => (float[3] y) <int64 k = {16000}> {
        is = Equal(rate, k)
        y = If(is) <then_branch = a () => (float[3] u) { u = Abs(x) },
                    else_branch = b () => (float[3] v) { v = Neg(x) }> }"""
    assert verdict(text, "Abs", "Exp").status == verdict(text, "Neg", "Exp").status == 1


def test_finds_sizes_that_depend_on_each_other():
    text = """g (float[b,new] x, float[b,past] cache, float[b,total] mask) => (float[b,total] y) {
        all = Concat<axis=1>(cache, x)  y = Mul(all, mask) }"""
    found = verdict(text)
    assert found.status == 0 and len(set(found.runs)) == 2


def test_takes_a_size_from_the_weight_behind_it():
    text = "g (float[n,k] x) => (float[n,2] y) { y = MatMul(x, w) }"
    assert verdict(text, weights={"w": (37, 2)}).runs[0] == "`x` [2, 37]"


ODD = "g (float[n] x) => (float[11,13] y) <int64[2] s = {11,13}> { y = Reshape(x, s) }"


def test_asks_for_a_size_that_it_cannot_find():
    found = verdict(ODD)
    assert found.status == 2 and "--input-shape x=N" in found.reason
    assert verdict(ODD, input_shape={"x": (143,)}).status == 0


def test_asks_for_values_that_it_cannot_make_up():
    text = "g (string[2] x) => (string[2] y) { y = Identity(x) }"
    assert "--inputs" in verdict(text).reason
    assert verdict(text, inputs={"x": np.array(["a", "b"])}).status == 0


def test_gives_no_useless_advice_for_a_type_that_numpy_lacks():
    found = verdict("g (float[4] x) => (bfloat16[4] y) { y = Cast<to=16>(x) }")
    assert found.status == 2 and "bfloat16" in found.reason and "--" not in found.reason


def test_runs_the_users_inputs(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.arange(143.0))
    found = verdict(ODD, inputs=tmp_path / "in.npz")
    assert (found.status, found.runs) == (0, ("`x` [143]",))


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({}, "lacks `x`"),
        ({"x": np.ones((1, 3)), "u": np.ones(1)}, "`u`, which is no input"),
        ({"x": np.ones((1, 4))}, r"the shape \[1, 4\]"),
        ({"x": np.array([["a", "b", "c"]])}, "do not fit"),
        ({"x": np.array([{}], object)}, "no .npz of plain arrays"),
    ],
)
def test_refuses_unfit_inputs(tmp_path, arrays, said):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=said):
        verdict(SCALED, inputs=tmp_path / "in.npz")


def test_applies_changed_layouts(tmp_path):
    a = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=2>(x) }")
    b = parse("g (float[4,2,3] x) => (float[4,2,3] y) { y = Softmax<axis=0>(x) }")
    assert "--io-from" in verify_files(a, b, Options()).reason
    (tmp_path / "r.json").write_text(json.dumps({"io": {"x": [2, 0, 1], "y": [2, 0, 1]}}))
    assert verify_files(a, b, Options(), read_io(tmp_path / "r.json")).status == 0
    with pytest.raises(InputError, match="no such input"):
        verify_files(a, b, Options(), {"z": [1, 0]})


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"io": {"x": [0, 0]}}', '{"io": 3}'])
def test_refuses_a_bad_report(tmp_path, text):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match="no report"):
        read_io(tmp_path / "r.json")


def test_reads_external_data(tmp_path):
    text = "g (float[2,40] x) => (float[40,2] y) { a = MatMul(x, w)  t = Transpose(a)  y = Identity(t) }"
    onnx.save(parse(text, weights={"w": (40, 40)}), tmp_path / "m.onnx", save_as_external_data=True)
    result = passlens.optimize(tmp_path / "m.onnx")
    assert result.steps and verify_result(result).status == 0


def test_an_unknown_operator_cannot_run():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[2] x) => (float[2] y) { y = mine.Op(x) }""")
    assert verify_result(passlens.optimize(model)).headline.startswith("The check could not run: onnxruntime")


TO_THE_END = """g (float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool d, float[1] w) {
        d = Identity(c)  w = Neg(v) }> }"""


def test_a_hang_is_no_pass(monkeypatch):
    monkeypatch.setattr(runtime, "PATIENCE_SECONDS", 1)
    found = verdict(TO_THE_END)
    assert found.status is Status.UNKNOWN and "did not finish" in found.reason


def test_can_be_cancelled():
    cancel = threading.Event()
    threading.Timer(0.5, cancel.set).start()
    found = verify_result(passlens.optimize(parse(TO_THE_END)), cancel=cancel)
    assert found.status is Status.UNKNOWN and "cancelled" in found.reason


def test_a_crash_is_no_pass(monkeypatch, tmp_path):
    (tmp_path / "worker.py").write_text("import os; os._exit(139)")
    monkeypatch.setattr(onnx_runtime, "_WORKER", tmp_path / "worker.py")
    found = verdict(SCALED)
    assert found.status is Status.UNKNOWN and "crashed" in found.reason
