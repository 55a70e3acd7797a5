import numpy as np

from tests.harness import attribute, ops, optimized, reasons

ALONE = {"passes": ["transposes"]}


def test_drops_an_identity():
    result = optimized(
        "g (float[2,3] x) => (float[2,3] y) { t = Transpose<perm=[0,1]>(x) y = Neg(t) }", **ALONE
    )
    assert ops(result) == ["Neg"]


def test_no_perm_reverses_the_axes():
    result = optimized(
        "g (float[3,3,3] x) => (float[3,3,3] y) { t = Transpose(x) y = Transpose<perm=[0,2,1]>(t) }"
    )
    assert attribute(result, "perm") == [2, 0, 1]


def test_no_perm_on_an_unknown_rank_stays():
    result = optimized(
        """g (float[6] x, int64[n] to) => (float[?,?] y) {
            r = Reshape(x, to)
            t = Transpose(r)
            y = Transpose(t)
        }""",
        feeds={"x": np.arange(6, dtype=np.float32), "to": np.array([2, 3])},
    )
    assert ops(result).count("Transpose") == 2
    assert "rank of its input is unknown" in reasons(result)


def test_a_transposed_output_keeps_its_transpose():
    result = optimized(
        "g (float[2,3] x) => (float[3,2] t, float[2,3] y) { t = Transpose(x) y = Transpose(t) }"
    )
    assert sorted(ops(result)) == ["Identity", "Transpose"]


def test_only_axes_of_size_one_move():
    text = "g (float[n,1,5,{0}] x) => (float[n,5,{0},1] y) {{ y = Transpose<perm=[0,2,3,1]>(x) }}"
    assert "Transpose" not in ops(optimized(text.format(4)))
    maybe_one = "g (float[2,n,5] x) => (float[2,5,n] y) { y = Transpose<perm=[0,2,1]>(x) }"
    assert ops(optimized(maybe_one, sizes=[{"n": 1}, {"n": 3}])) == ["Transpose"]


def test_folds_into_a_weight_behind_a_dequantize():
    weights = {"q": np.arange(12, dtype=np.int8).reshape(3, 4), "s": np.array([1, 2, 3], np.float32)}
    result = optimized(
        """g (float[4,3] x) => (float[4,3] y) {
            w = DequantizeLinear<axis=0>(q, s)
            t = Transpose(w)
            y = Mul(x, t)
        }""",
        weights=weights,
    )
    assert ops(result) == ["DequantizeLinear", "Mul"]
    assert attribute(result, "axis") == 1


def test_a_large_shared_weight_is_not_copied():
    result = optimized(
        "g (int64[2] i) => (float[2,300] y, float[300,200] t) { y = Gather(w, i) t = Transpose(w) }",
        weights={"w": (200, 300)},
    )
    assert len(result.model.graph.initializer) == 1
    assert "would add 240.0 kB" in reasons(result, "fold_transpose_into_weight")


QUANTIZED = {"s": np.array(0.05, np.float32), "z": np.array(3, np.uint8), "w": (3, 3, 1, 1)}


def test_transposes_end_outside_quantize_and_dequantize():
    result = optimized(
        """g (uint8[1,4,5,3] x) => (uint8[1,4,5,3] y, float[1,4,5,3] other) {
            d = DequantizeLinear(x, s, z)
            other = Relu(d)
            t = Transpose<perm=[0,3,1,2]>(d)
            c = Conv(t, w)
            u = Transpose<perm=[0,2,3,1]>(c)
            y = QuantizeLinear(u, s, z)
        }""",
        weights=QUANTIZED,
    )
    made_by = {node.output[0]: node for node in result.model.graph.node}
    chain = [made_by["y"]]
    while chain[-1].input[0] in made_by:
        chain.append(made_by[chain[-1].input[0]])
    assert [n.op_type for n in chain] == [
        "Transpose",
        "QuantizeLinear",
        "Conv",
        "DequantizeLinear",
        "Transpose",
    ]


def test_a_quantize_that_keeps_its_layout_is_not_crossed():
    result = optimized(
        "g (float[2,3] x) => (uint8[3,2] y) { t = Transpose(x) y = QuantizeLinear(t, s, z) }",
        weights=QUANTIZED,
        keep_layout=["QuantizeLinear"],
    )
    assert ops(result) == ["Transpose", "QuantizeLinear"]
    assert "--keep-layout" in reasons(result, "transpose_after_quantize")


def test_no_other_rule_stands_in_for_a_skipped_merge():
    text = "g (float[2,3] x) => (float[2,3] y) { t = Transpose(x) r = Transpose(t) y = Neg(r) }"
    assert ops(optimized(text, skip_step=[1])).count("Transpose") == 2


def test_a_region_saves_the_bytes_that_it_claims_behind_a_dequantize():
    result = optimized(
        """g (uint8[1,4,5,3] x, uint8[1,3,4,5] skip) => (uint8[1,4,5,3] y) {
            t = Transpose<perm=[0,3,1,2]>(x)
            a = DequantizeLinear(t, s, z)
            b = DequantizeLinear(skip, s, z)
            sum = Add(a, b)
            q = QuantizeLinear(sum, s, z)
            y = Transpose<perm=[0,2,3,1]>(q)
        }""",
        weights=QUANTIZED,
        passes=["transposes"],
    )
    before, after = result.trace.totals()
    assert before.transpose_bytes - after.transpose_bytes == result.steps[0].details["bytes_saved"] == 60
    live = {node.key: node.op for node in result.trace.at(1).nodes}
    assert [live[key] for key in result.steps[0].details["cut"]] == ["Transpose"]
