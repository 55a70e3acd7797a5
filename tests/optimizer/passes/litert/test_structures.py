"""What TFLite has no form for, and is written out: recurrent layers, loops, branches, functions, float16."""

import numpy as np
import pytest

import passlens
from tests.harness import parse, random_feeds, reasons
from tests.lowering import builtins, lowered, model_of, refusal

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(op, attrs="", rest="", steps=3):
    count, rows = 1 + ("bidirectional" in attrs), GATES[op] * 4
    inputs = f"""float[{steps},2,5] x, float[{count},{rows},5] W, float[{count},{rows},4] R,
        float[{count},{2 * rows}] B, int32[2] n, float[{count},2,4] h, float[{count},2,4] c,
        float[{count},12] P"""
    outputs = "y, y1, y2" if op == "LSTM" else "y, y1"
    return model_of(inputs, f"{outputs} = {op}<hidden_size=4{attrs}>(x, W, R{rest})", n=[2, 3])


@pytest.mark.parametrize(
    ("op", "attrs", "rest"),
    [
        ("LSTM", "", ""),
        ("LSTM", ', direction="bidirectional"', ", B, n, h, c, P"),
        ("GRU", ', direction="reverse"', ", B, , h"),
        ("GRU", ', direction="bidirectional", linear_before_reset=1', ", B, n, h"),
        ("RNN", ', activations=["Relu"]', ", B"),
    ],
)
def test_a_recurrent_layer_is_unrolled_with_its_weights_stored_once(op, attrs, rest):
    result = lowered(*layer(op, attrs, rest))
    assert "BATCH_MATMUL" not in builtins(result)
    before, after = (costs.totals["parameters"] for costs in result.costs)
    assert after < before + 50


def test_a_layer_that_clips_or_is_too_long_stays():
    assert "it clips" in refusal(layer("LSTM", ", clip=1.0")[0])
    assert "2,000 steps are more" in refusal(layer("GRU", steps=2000)[0])


LOOP = """y, y1 = Loop(COUNT, , x) <body = step (int64 i, bool on, float[3] a)
    => (bool go, float[3] b, float[3] s) {
    go = STOP  f = Cast<to=1>(i)  b = Add(a, f)  s = Mul(b, x) }>"""


@pytest.mark.parametrize(("count", "stop"), [("#3", "Identity(on)"), ("#9", "Less(i, #2)")])
def test_a_loop_of_known_length_is_unrolled(count, stop):
    body = "t = Constant<value=bool {1}>() " + LOOP.replace("COUNT, ", f"{count}, t").replace("STOP", stop)
    assert "CONCATENATION" in builtins(lowered(*model_of("float[3] x", body)))


def test_a_counter_and_a_condition_that_are_declared_as_vectors_stay_vectors():
    body = """t = Constant<value=bool[1] {1}>() y, y1, y2 = Loop(#3, t) <body = step (int64[1] i, bool[1] on)
        => (bool[1] go, float[1] a, float[1] b, float[1] c) {
        go = Identity(on)  next = Add(i, #1)  a = Slice(x, i, next)
        f = Cast<to=1>(i)  b = Mul(f, z)  g = Cast<to=1>(on)  c = Mul(g, z) }>"""
    lowered(*model_of("float[3] x, float z", body))


def test_a_loop_that_lists_results_of_growing_length_stays():
    model = parse("""g (float[3] x) => (float[?,?] y) {
        n = Constant<value_int=2>()  t = Constant<value=bool {1}>()
        last, y = Loop(n, t, x) <body = step (int64 i, bool on, float[?] a)
            => (bool go, float[?] b, float[?] s) { go = Identity(on)  b = Concat<axis=0>(a, x)  s = Neg(b) }>
    }""")
    assert "change its shape" in refusal(model)


def test_a_loop_stays_whose_change_of_shape_shows_only_once_another_is_unrolled():
    model = parse("""g (float[1,4] x) => (float[?,?,?] y) {
        n = Constant<value_int=2>()  t = Constant<value=bool {1}>()
        h = Loop(n, t, x) <body = grow (int64 i, bool on, float[?,?] a)
            => (bool go, float[?,?] b) { go = Identity(on)  b = Concat<axis=1>(a, x) }>
        last, y = Loop(n, t, h) <body = turn (int64 j, bool still, float[?,?] c)
            => (bool more, float[?,?] d, float[?,?] s) {
            more = Identity(still)  d = Transpose(c)  s = Neg(c) }>
    }""")
    assert "change its shape" in refusal(model)


def test_a_loop_that_the_data_ends_stays():
    body = LOOP.replace("COUNT", "n").replace("STOP", "Identity(on)")
    assert "depends on the data" in refusal(model_of("float[3] x, int64 n", body, n=2)[0])


def branch(condition, other="Neg(x)"):
    return f"""{condition} y = If(c) <then_branch = a () => (float[?,?] p) {{ p = Relu(x) }},
        else_branch = b () => (float[?,?] q) {{ q = {other} }}>"""


def test_an_if_that_sizes_decide_is_its_branch():
    text = branch("s = Size(x) two = Constant<value_int=2>() c = Greater(s, two)")
    model = parse(f"g (float[N,3] x) => (float[?,?] y) {{ {text} }}")
    assert builtins(lowered(model, random_feeds(model, {"N": 2}), input_shape={"x": [2, 3]})) == ["RELU"]


def test_an_if_on_the_data_selects_unless_its_shapes_differ():
    assert "SELECT_V2" in builtins(lowered(*model_of("float[2,3] x, bool c", branch(""))))
    assert "same fixed shape" in refusal(model_of("float[2,3] x, bool c", branch("", "Transpose(x)"))[0])


@pytest.mark.parametrize(("reader", "setting"), [("ReduceSum", [1]), ("Tile", [1, 2])])
def test_a_setting_that_is_also_an_output_stays_constant_for_its_reader(reader, setting):
    lowered(*model_of("float[2,3] x", f"y1 = Constant<value_ints={setting}>()  y = {reader}(x, y1)"))


def test_axes_that_are_known_but_not_folded_are_not_taken_for_all_axes():
    model, _ = model_of("float[1,3] x", "axes = Shape<end=1>(x)  y = ReduceSum(x, axes)")
    result = passlens.optimize(model, target="litert", passes="litert")
    assert "`axes` is not a stored constant" in reasons(result)


def test_a_cast_from_float16_to_float64_is_refused_without_going_round_in_circles():
    result = passlens.optimize(model_of("float16[3] x", "Cast<to=11>(x)")[0], target="litert")
    assert not result.steps


def test_a_local_function_is_written_out():
    model = parse("""<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[2,3] x) => (float[2,3] y) { a = mine.Outer(x) y = mine.Outer(a) }
        <domain: "mine", opset_import: ["": 18, "mine": 1]> Outer (a) => (b) { c = mine.Inner(a) b = Tanh(c) }
        <domain: "mine", opset_import: ["": 18]> Inner (a) => (b) { b = Softplus(a) }""")
    assert builtins(lowered(model, random_feeds(model))).count("TANH") == 2


def test_a_lowered_export_can_be_lowered_again():
    model, feeds = model_of(
        "float[1,2,5,5] x, float[3,2,3,3] W", "c = Conv<pads=[1,1,1,1]>(x, W) y = Relu(c)"
    )
    first = lowered(model, feeds)
    assert builtins(lowered(first.model, feeds)) == builtins(first)


def test_float16_is_cast_only_at_the_inputs_and_outputs():
    inputs = "float16[2,3,4] x, float16[4,4] W, float16[4] G"
    body = "m = MatMul(x, W) n = LayerNormalization(m, G) f = Flatten(n) y = Softmax(f)"
    names = builtins(lowered(*model_of(inputs, body), tolerance=4e-3))
    assert names.count("CAST") == 2 and "FULLY_CONNECTED" in names


def test_a_rounding_that_the_model_asks_for_stays():
    model = model_of(
        "float[4] x", "h = Cast<to=10>(x) f = Floor(h) y = Cast<to=1>(f)", x=[0.99999, 1, 2.5, -1]
    )
    result = lowered(model[0], {"x": np.float32([0.5, 1, 2.5, -1])})
    assert builtins(result)[:3] == ["CAST", "CAST", "FLOOR"]


def test_a_large_float16_weight_behind_a_cast_is_a_dense_layer():
    model = model_of("float[1,700] x, float16[700,800] W", "w = Cast<to=1>(W) y = MatMul(x, w)")
    assert builtins(lowered(*model)) == ["DEQUANTIZE", "FULLY_CONNECTED"]


def test_an_old_opset_that_is_asked_for_is_named():
    assert "the lowering needs 20" in refusal(model_of("float[3] x", "Relu(x)")[0], opset=13)


def test_an_old_model_is_converted_even_where_that_takes_more_nodes():
    assert "SOFTMAX" in builtins(lowered(*model_of("float[2,3,4] x", "Softmax<axis=1>(x)", opset=11)))


SCAN = """y, y1 = Scan<num_scan_inputs=1, MORE body = step (float[3] a, float[3] e)
    => (float[3] b, float[3] s) {
    b = Add(a, e)  s = Mul(b, e) }>(h, x)"""


def test_a_scan_is_unrolled_unless_it_runs_backwards():
    inputs = "float[3] h, float[4,3] x"
    assert builtins(lowered(*model_of(inputs, SCAN.replace("MORE", "")))).count("ADD") == 4
    assert "backwards" in refusal(model_of(inputs, SCAN.replace("MORE", "scan_input_directions=[1],"))[0])


CONTRIB = "float[2,4,4] x, float[2,4,4] z, float[4] G, float[4] B, float[4] C"


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.Gelu(x) y1 = com.microsoft.BiasGelu(x, B) y2 = com.microsoft.FastGelu(x, B)",
        "y = com.microsoft.QuickGelu(x) y1 = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, z)",
        "y, m, d, y1 = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, z, G, B, C)",
        "y, m, d, y1 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, z, G, C)",
        "n = SimplifiedLayerNormalization<epsilon=0.1>(x, G) y = Tanh(n)",
    ],
)
def test_onnxruntimes_own_operators_are_written_out(body):
    lowered(*model_of(CONTRIB, body, opset=17))


def test_a_product_that_transposes_its_batch_stays():
    model, _ = model_of("float[3,3,3] x", "com.microsoft.FusedMatMul<transBatchA=1>(x, x)")
    assert "transposes a batch" in refusal(model)
