"""`verify A B` in either order, across types, names and extra outputs; and float16 as float16."""

import numpy as np
import pytest

import passlens
from optimizer.analysis.closeness import mutual_distance
from optimizer.debug.verify.comparison import exported, reference_of, verify_files, verify_result
from optimizer.debug.verify.pairing import pair_ports
from optimizer.engine.options import Options
from optimizer.errors import InputError
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import Program
from tests.harness import parse


def variant(kind="float", name="x", batch="n", extra=False, quantized=False, factor=1.0):
    more = f", {kind}[{batch},8] extra" * extra
    grid = "q = QuantizeLinear(s, step)  t = DequantizeLinear(q, step)" if quantized else "t = Identity(s)"
    to = {"float": 1, "float16": 10, "double": 11}[kind]
    return parse(f"""g ({kind}[{batch},8] {name}) => ({kind}[{batch},8] y{more})
        <float step = {{0.004}}, float k = {{{factor}}}> {{
        f = Cast<to=1>({name})  s = Sigmoid(f)  {grid}  m = Mul(t, k)  y = Cast<to={to}>(m)
        extra = Neg({name}) }}""")


def in_both_orders(a, b, **options):
    there, back = (verify_files(*pair, Options.from_user(**options)) for pair in ((a, b), (b, a)))
    assert there.status == back.status
    return there


@pytest.mark.parametrize("seed", range(6))
def test_the_verdict_is_the_same_in_either_order(seed):
    rng = np.random.default_rng(seed)
    changes = [{"kind": "float16"}, {"quantized": True}, {"batch": 3}, {"extra": True}, {"name": "u"}]
    sides = [{}, {}]
    for place, change in enumerate(changes):
        if place == seed or rng.random() < 0.4:
            sides[rng.integers(2)] |= change
    is_coarse = any("kind" in side or "quantized" in side for side in sides)
    factor = [1.0, 1.003, 1.1][seed % 3]
    found = in_both_orders(variant(**sides[0]), variant(**sides[1], factor=factor))
    assert found.status == (factor > (1.01 if is_coarse else 1))


@pytest.mark.parametrize("seed", range(40))
def test_the_error_is_the_same_in_either_order(seed):
    rng = np.random.default_rng(seed)
    pool = [0, 1, -1, 1e-8, 0.3, 300, -6e4, *[np.inf, np.nan][: seed % 3]]
    a, b = (rng.choice(pool, 3).astype(rng.choice(["f2", "f4", "f8"])) for _ in "ab")
    assert mutual_distance(a, b) == mutual_distance(b, a)
    assert mutual_distance(a, a.astype("f8")).error == 0


def test_weights_that_only_one_model_stores_in_float16_widen_the_tolerance():
    text = "g (float[2,8] x) => (float[2,8] y) { k = Cast<to=1>(w)  y = Mul(x, k) }"
    weight = np.linspace(1, 2, 8, dtype=np.float32)
    wide, narrow, other = (
        parse(text, weights={"w": w}) for w in (weight, weight.astype("f2"), weight.astype("f2") * 1.003)
    )
    assert in_both_orders(wide, narrow).status == 0
    assert verify_files(narrow, other, Options()).status == 1


def test_a_size_that_one_model_bakes_in_fails_in_either_order():
    text = "g (float[n,6] x) => (float[n,2,3] y) <int64[3] s = {-1,2,3}> { y = Reshape(x, s) }"
    baked = text.replace("{-1,", "{2,").replace("y = ", "y = Identity(r)  r = ")
    assert in_both_orders(parse(baked), parse(text)).status == 1


def test_an_optimized_model_may_accept_sizes_that_its_original_was_not_made_for():
    text = "g (float[n] x) => (float[n] y) <int64[2] even = {-1,2}, int64[1] flat = {-1}> { y = Abs(x) }"
    original = text.replace("y = Abs(x)", "p = Reshape(x, even)  a = Abs(p)  y = Reshape(a, flat)")
    found = in_both_orders(parse(original), parse(text))
    assert found.status == 0 and found.notes[-1] == "The first model rejects a size that the other accepts."


def test_says_what_it_paired_and_left_out_and_takes_inputs_by_either_name():
    found = in_both_orders(
        variant(), variant("float16", "u", extra=True), inputs=[{"x": np.ones((1, 8))}, {"u": np.eye(8)}]
    )
    assert found.headline == "Same outputs in 2 runs, leaving out 1 output that only one model has."
    assert "Paired the input `x` (float32) with `u` (float16)." in found.notes
    assert "Not compared: `extra`, which only the second model has." in found.notes


def ports(inputs):
    return parse(f"g ({inputs}) => (float y) <float y = {{1}}> {{ }}")


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs"),
    [
        ("int64[n] ids, int64[n] mask", "int32[n] mask, int32[n] tokens", {"ids": "tokens", "mask": "mask"}),
        (
            "int64[n] ids, int64[n] mask",
            "int64[n] in_Mask, int64[n] in_ids",
            {"ids": "in_ids", "mask": "in_Mask"},
        ),
        ("float[n,3] a, float[n,4] b", "float16[1,4] c, float16[1,3] d", {"a": "d", "b": "c"}),
        ("float[n] a, int64[n] b", "int32[n] c, float16[n] d", {"a": "d", "b": "c"}),
        ("int64[n] a, int64[n] b", "int64[n] c, int64[n] d", {}),
        ("float[2] a", "string[2] b", {}),
    ],
)
def test_pairs_only_what_is_unambiguous(ours, theirs, pairs):
    a, b = ports(ours), ports(theirs)
    assert pair_ports(a, b).input_names == pairs
    assert pair_ports(b, a).input_names == {second: first for first, second in pairs.items()}
    assert bool(pair_ports(a, b).fault({})) == (not pairs)


def test_our_own_export_may_neither_lose_nor_rename_nor_retype_a_port():
    result = passlens.optimize(variant(extra=True))
    with OnnxRuntime() as runtime:
        reference = reference_of(result, runtime, result.options)
        for other in (variant(), variant(name="u", extra=True), variant("double", extra=True)):
            assert reference.judge(Program("it", other, None)).status == 1
        with exported(result, len(result.steps)) as program:
            assert reference.judge(program).status == 0


NORM = """g (float[2,8] x) => (float[2,8] y) <float k = {{300}}> {{
    large = Mul(x, k)  h = Cast<to={to}>(large)  [square] s = Mul(h, h)  m = ReduceMean(s)  r = Sqrt(m)
    d = Div(h, r)  y = Cast<to=1>(d) }}"""


def test_a_float16_norm_that_overflows_fails_and_is_named():
    found = in_both_orders(parse(NORM.format(to=1)), parse(NORM.format(to=10)))
    assert found.status == 1 and found.lines()[-1].startswith(
        "In the second model `square` (Mul) overflows first"
    )


def test_a_target_that_computes_in_float16_gets_the_node_that_overflows():
    model = parse(NORM.format(to=1))
    found = verify_result(passlens.optimize(model, target="qnn", passes=["cleanup"]))
    assert found.status == 0 and found.report()["overflow"]["node"] == "square"
    small = {"x": np.full((2, 8), 0.1)}
    found = verify_result(passlens.optimize(model, target="qnn", passes=["cleanup"], inputs=small))
    assert found.overflow is None and "no tensor overflows" in found.notes[-1]


def test_a_rewrite_may_spare_an_overflow_but_not_cause_one():
    overflowing, sound = parse(NORM.format(to=10)), parse(NORM.format(to=1))
    with OnnxRuntime() as runtime:
        for original, export, status in ((overflowing, sound, 0), (sound, overflowing, 1)):
            reference = reference_of(passlens.optimize(original, stop_after=0), runtime, Options())
            assert reference.judge(Program("it", export, None)).status == status


def test_every_sample_of_a_folder_is_run_and_a_bad_one_is_named(tmp_path):
    text = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
    a, b = parse(text), parse(text.replace("Relu", "Abs"))
    with pytest.raises(InputError, match=r"no \.npz file in"):
        Options.from_user(inputs=tmp_path)
    np.savez(tmp_path / "a.npz", x=[1, 2])
    np.savez(tmp_path / "b.npz", x=[1, -2])
    found = verify_files(a, b, Options.from_user(inputs=tmp_path))
    assert (found.status, len(found.runs)) == (1, 2)
    np.savez(tmp_path / "c.npz", x=[1])
    with pytest.raises(InputError, match=r"--inputs \(c.npz\) gives `x` the shape \[1\]"):
        verify_files(a, b, Options.from_user(inputs=tmp_path))


def test_only_a_run_with_lossy_steps_gets_the_tolerance_of_float16():
    model = parse(
        "g (float[2,8] x) => (float[2,8] y) { h = MatMul(x, w)  y = Tanh(h) }", weights={"w": (8, 8)}
    )
    lossy = passlens.optimize(model, precision="float16")
    assert verify_result(lossy).outputs[0].tolerance == 1e-2
    with OnnxRuntime() as runtime:
        reference = reference_of(passlens.optimize(model), runtime, Options())
        assert reference.judge(Program("it", lossy.model, None)).status == 1
