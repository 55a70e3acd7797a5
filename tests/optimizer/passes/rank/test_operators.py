import numpy as np
import pytest

from optimizer.passes.rank import above_limit
from tests.harness import optimized, reasons

NUMBERS = {"zero": np.array(0), "last": np.array(-1), "at0": [0], "at1": [1], "at2": [2]}


def lowered(text, weights, **options):
    weights = {name: w if isinstance(w, tuple) else np.asarray(w) for name, w in weights.items()}
    result = optimized(text, weights=weights, max_rank=4, passes=["rank"], every_step=True, **options)
    return result, [value.name for value in above_limit(result.trace.graph, 4)]


@pytest.mark.parametrize(
    ("opset", "picks"),
    [
        (18, "q = Gather(t, zero) k = Gather(t, last)"),
        (18, "a, b = Split<num_outputs=2>(t) q = Squeeze(a, at0) k = Squeeze(b, at0)"),
        (18, "a = Slice(t, at1, at2, at0) q = Squeeze(a, at0) k = Gather(t, zero)"),
        (9, "a = Slice<starts=[1], ends=[2], axes=[0]>(t) q = Squeeze<axes=[0]>(a) k = Gather(t, zero)"),
    ],
)
def test_picks_heads_at_low_rank(opset, picks):
    _, high = lowered(
        f"""g (float[2,2,8] x) => (float[2,2,2,2] y) {{
            r = Reshape(x, split)
            t = Transpose<perm=[2,0,3,1,4]>(r)
            {picks}
            y = Sub(q, k)
        }}""",
        {"split": [2] * 5, **NUMBERS},
        opset=opset,
    )
    assert high == []


MASKED = """g (float[6,4,5,5] x, float[{}] mask) => (float[6,4,5,5] y) {{
    r = Reshape(x, split)
    m = Sub(r, mask)
    y = Reshape(m, join)
}}"""
TARGETS = {"split": [2, 3, 4, 5, 5], "join": [6, 4, 5, 5]}


@pytest.mark.parametrize("mask", ["3,1,5,5", "5", "5,1", "4,1,5", "1"])
def test_adds_a_mask_at_low_rank(mask):
    assert lowered(MASKED.format(mask), TARGETS)[1] == []


def test_refuses_where_no_two_axes_broadcast_alike():
    result, high = lowered(MASKED.format("3,1,5,1"), TARGETS)
    assert high == ["r", "m"]
    assert "more than 4 runs of axes" in reasons(result)


def test_refuses_a_size_that_may_or_may_not_broadcast():
    result, high = lowered(MASKED.format("K,5"), TARGETS, sizes=[{"K": 1}, {"K": 5}])
    assert high == ["r", "m"]
    assert "along which axes it broadcasts" in reasons(result)


def test_leaves_an_operator_whose_result_stays_high():
    text = "g (float[6,4,5,5] x) => (float[2,3,4,5,5] y) { r = Reshape(x, split) y = Add(r, r) }"
    assert lowered(text, TARGETS)[0].steps == []
