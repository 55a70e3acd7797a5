import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons

RESIDUAL = """g (float[1,5,6,3] x) => (float[1,5,6,3] y) {
    t = Transpose<perm=[0,3,1,2]>(x)
    [conv_1] a = Conv(t, w)
    b = Transpose<perm=[0,2,3,1]>(a)
    [act] r = Relu(b)
    s = Sigmoid(r)
    m = Mul(r, s)
    u = Transpose<perm=[0,3,1,2]>(m)
    [conv_2] c = Conv(u, w)
    d = Transpose<perm=[0,2,3,1]>(c)
    y = Add(m, d)
}"""


def transposes(result):
    return ops(result).count("Transpose")


def test_a_region_with_a_fork_and_a_join_is_one_step():
    result = optimized(RESIDUAL, weights={"w": (3, 3, 1, 1)}, passes=["transposes"])
    [step] = result.steps
    assert transposes(result) == 2
    assert step.summary.startswith("Run 4 operators in NCHW: 2 Transposes go")
    assert step.details["bytes_saved"] == 2 * 360
    live = {node.key: node for node in result.trace.at(1).nodes}
    assert [live[key].op for key in step.details["cut"]] == ["Transpose"]
    assert "act" in [node.name for node in result.model.graph.node]


def test_what_stays_names_what_holds_it_on_each_side():
    result = optimized(RESIDUAL, weights={"w": (3, 3, 1, 1)})
    first, last = (entry.reason for entry in result.remaining)
    assert first == "Above, the input `x` is NHWC; below, `conv_1` (Conv) needs NCHW."
    assert "`conv_2` (Conv) needs NCHW" in last and last.endswith("the output `y` is NHWC.")
    assert first in reasons(result) and last in reasons(result)


@pytest.mark.parametrize("kept", ["Relu", "act"])
def test_keep_layout_by_operator_or_by_name(kept):
    result = optimized(RESIDUAL, weights={"w": (3, 3, 1, 1)}, keep_layout=[kept])
    assert transposes(result) > 2
    assert "`act` (Relu) is named by --keep-layout" in reasons(result)


def test_a_transpose_moves_to_the_smaller_tensor():
    result = optimized(
        """g (float[8,9,4] x) => (float[4,1,9] y) {
            t = Transpose<perm=[2,0,1]>(x)
            y = ReduceMax<axes=[1]>(t)
        }""",
        opset=17,
    )
    assert ops(result) == ["ReduceMax", "Transpose"]


def test_no_bet_on_a_dynamic_size():
    result = optimized(
        """g (float[1,n,3] x) => (float[1,3,40] y) {
            t = Transpose<perm=[0,2,1]>(x)
            y = Gather<axis=2>(t, i)
        }""",
        weights={"i": np.zeros(40, np.int64)},
    )
    assert ops(result) == ["Transpose", "Gather"]


def test_a_shared_operand_of_lower_rank_serves_two_layouts():
    result = optimized(
        """g (float[3,3,3] x, float[3] v) => (float[3,3,3] y, float[3,3,3] z) {
            t = Transpose<perm=[2,0,1]>(x)
            a = Add(t, v)
            y = Transpose<perm=[1,2,0]>(a)
            z = Mul(x, v)
        }"""
    )
    assert transposes(result) == 0


def test_a_large_shared_constant_is_not_copied():
    result = optimized(
        """g (float[200,200] x) => (float[200,200] y, float[200,200] z) {
            t = Transpose(x)
            a = Add(t, c)
            y = Transpose(a)
            z = Mul(x, c)
        }""",
        weights={"c": (200, 200)},
    )
    assert len(result.model.graph.initializer) == 1
    assert "would add 160.0 kB" in reasons(result)


def test_a_value_that_a_body_reads_keeps_its_layout_and_bodies_are_rewritten():
    result = optimized(
        """g (float[3,3] x, bool flag) => (float[3,3] y, float[3,3] z) {
            t = Transpose(x)
            r = Relu(t)
            y = Transpose(r)
            z = If(flag) <
                then_branch = yes () => (float[3,3] a) { [inside] a = Neg(t) },
                else_branch = no () => (float[3,3] d) { b = Transpose(x) c = Abs(b) d = Transpose(c) }
            >
        }""",
        passes=["transposes"],
        sizes=[{}] * 4,
    )
    [entry] = result.remaining
    assert "`inside` (Neg) reads it from inside a body" in entry.reason


def test_gemm_takes_transposes_into_its_flags():
    result = optimized(
        """g (float[3,2] a, float[4,3] b) => (float[2,4] y) {
            t = Transpose(a)
            r = Relu(t)
            u = Transpose(b)
            y = MatMul(r, u)
        }"""
    )
    assert ops(result) == ["Relu", "Gemm"]
    assert attribute(result, "transA") == attribute(result, "transB") == 1


def test_a_transposed_gemm_swaps_its_operands():
    result = optimized(
        """g (float[3,3] a, float[3,3] b) => (float[3,3] y) {
            p = Gemm<transB=1, beta=2.0>(a, b, c)
            y = Transpose(p)
        }""",
        weights={"c": (3,)},
    )
    assert ops(result) == ["Gemm"]


def test_no_gemm_is_made_where_the_target_lacks_it():
    text = "g (float[3,2] a, float[3,4] b) => (float[2,4] y) { t = Transpose(a) y = MatMul(t, b) }"
    assert "Gemm" not in ops(optimized(text, avoid_ops=["Gemm"]))


def test_two_activations_swap():
    result = optimized(
        """g (float[2,3,3] a, float[2,3,3] b) => (float[2,3,3] y) {
            t = Transpose<perm=[0,2,1]>(a)
            p = MatMul(t, b)
            y = Transpose<perm=[0,2,1]>(p)
        }"""
    )
    assert transposes(result) == 1


FLATTENED = """g (float[n,3,4,5] x) => (float[n,6] y{outputs}) {{
    t = Transpose<perm=[0,2,3,1]>(x)
    r = Relu(t)
    f = Flatten(r)
    a = Tanh(f)
    y = {layer}
}}"""


@pytest.mark.parametrize(("layer", "shape"), [("MatMul(a, w)", (60, 6)), ("Gemm<transB=1>(a, w)", (6, 60))])
def test_the_layer_after_a_flatten_takes_the_order_into_its_weight(layer, shape):
    assert transposes(optimized(FLATTENED.format(layer=layer, outputs=""), weights={"w": shape})) == 0


def test_a_quantized_layer_after_a_flatten():
    weights = {
        "q": np.arange(360).reshape(60, 6).astype(np.int8),
        "s": np.linspace(1, 2, 6, dtype=np.float32),
    }
    text = FLATTENED.replace("y = {", "w = DequantizeLinear<axis=1>(q, s) y = {")
    result = optimized(text.format(layer="MatMul(a, w)", outputs=""), weights=weights)
    assert transposes(result) == 0 and "DequantizeLinear" in ops(result)


def test_flattened_features_that_are_an_output_keep_their_order():
    result = optimized(
        FLATTENED.format(layer="MatMul(a, w)", outputs=", float[n,60] a"), weights={"w": (60, 6)}
    )
    assert "regroups" in result.remaining[0].reason


def attention(layers):
    lines = []
    for i in range(layers):
        lines.append(f"""
            n{i} = LayerNormalization(h{i}, gain)
            q{i} = MatMul(n{i}, wq)  qs{i} = Reshape(q{i}, heads)  qt{i} = Transpose<perm=[0,2,1,3]>(qs{i})
            k{i} = MatMul(n{i}, wk)  ks{i} = Reshape(k{i}, heads)  kt{i} = Transpose<perm=[0,2,3,1]>(ks{i})
            v{i} = MatMul(n{i}, wv)  vs{i} = Reshape(v{i}, heads)  vt{i} = Transpose<perm=[0,2,1,3]>(vs{i})
            s{i} = MatMul(qt{i}, kt{i})  p{i} = Softmax(s{i})  o{i} = MatMul(p{i}, vt{i})
            ot{i} = Transpose<perm=[0,2,1,3]>(o{i})  os{i} = Reshape(ot{i}, joined)
            d{i} = MatMul(os{i}, wo)  h{i + 1} = Add(h{i}, d{i})""")
    weights = dict.fromkeys(["wq", "wk", "wv", "wo"], (6, 6))
    weights |= {"gain": (6,), "heads": np.array([0, 0, 2, 3]), "joined": np.array([0, 0, 6])}
    return f"g (float[n,s,6] h0) => (float[n,s,6] h{layers}) {{ {''.join(lines)} }}", weights


def test_a_transformer_layer_keeps_one_transpose_when_aggressive():
    text, weights = attention(4)
    assert transposes(optimized(text, weights=weights, atol=1e-3)) == 4 * 4
    assert transposes(optimized(text, weights=weights, atol=1e-3, aggressive=True)) <= 4 + 2


def test_tied_embeddings_stay_one_weight_and_lose_their_transpose():
    result = optimized(
        """g (int64[n,s] ids) => (float[n,s,300] y) {
            x = Gather(w, ids)
            t = Transpose(w)
            y = MatMul(x, t)
        }""",
        weights={"w": (300, 100)},
    )
    assert transposes(result) == 0
    assert result.model.ByteSize() < 125_000


def test_a_region_between_foreign_operators():
    result = optimized(
        """<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[3,3,3] x) => (float[3,3,3] y) {
            a = com.microsoft.Gelu(x)
            t = Transpose<perm=[2,0,1]>(a)
            r = Relu(t)
            u = Transpose<perm=[1,2,0]>(r)
            [foreign] b = com.microsoft.Gelu(u)
            y = Transpose<perm=[2,0,1]>(b)
        }"""
    )
    [entry] = result.remaining
    assert "`foreign` (Gelu) is an operator whose meaning is unknown" in entry.reason


def test_nothing_is_taken_apart_for_convs_that_will_be_lowered():
    result = optimized(
        """g (float[1,3,4,5] x) => (float[1,3,4,5] y) {
            a = Conv(x, w)
            t = Transpose<perm=[0,2,3,1]>(a)
            n = LayerNormalization(t, gain)
            u = Transpose<perm=[0,3,1,2]>(n)
            y = Conv(u, w)
        }""",
        weights={"w": (3, 3, 1, 1), "gain": (3,)},
        layout="nhwc",
        aggressive=True,
        atol=1e-4,
    )
    assert "LayerNormalization" in ops(result)


def test_four_axes_alone_are_not_called_an_image_layout():
    heads = """g (float[2,3,4,5] x) => (float[2,3,4,5] y) {
        a = Transpose<perm=[0,2,3,1]>(x)  b = Relu(a)  y = Transpose<perm=[0,3,1,2]>(b) }"""
    [step] = optimized(heads, passes=["transposes"]).steps
    assert " on axes [" in step.summary
