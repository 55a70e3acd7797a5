"""The statistics of each tensor."""

import numpy as np
import pytest

import passlens
from optimizer.analysis.values import pictures
from optimizer.analysis.values.statistics import Statistics
from optimizer.analysis.values.survey import elements_of, survey
from tests.harness import parse

X = np.array([-1, 2, 300], np.float32)


def loaded(text, **more):
    return passlens.optimize(parse(text, **more), stop_after=0).trace.at(0)


def surveyed(text, *samples, **more):
    found = survey(loaded(text, **more), samples or [{"x": X}])
    return {row.name: row.statistics for row in found.rows}, found


@pytest.mark.parametrize("seed", range(20))
def test_histograms_gathered_in_pieces_are_those_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    dtype = [np.float32, np.float64, np.float16, np.int64][seed % 4]
    scales = 10.0 ** rng.integers(-4, 5, 4) * rng.integers(0, 2, 4)
    pieces = [((rng.normal(size=50) + rng.normal()) * scale).astype(dtype) for scale in scales]
    found = Statistics(dtype is not np.int64)
    for piece in pieces:
        found.add(piece)
    whole, bins = np.concatenate(pieces).astype(np.float64), found.bins
    assert (found.min, found.max, found.count) == (whole.min(), whole.max(), 200)
    edges = np.ldexp(bins.first + np.arange(len(bins.counts) + 1.0), bins.exponent)
    assert len(bins.counts) < 100 and bins.counts.tolist() == np.histogram(whole, edges)[0].tolist()
    octaves, counts = np.unique(np.floor(np.log2(abs(whole[whole != 0]))), return_counts=True)
    assert found.octaves == dict(zip(octaves, counts, strict=True)) and found.zeros == (whole == 0).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_ends_of_a_type_have_bins(dtype):
    limits, found = np.finfo(dtype), Statistics(True)
    for piece in ([0], [-limits.smallest_subnormal], [limits.min, limits.max, np.nan, np.inf, -np.inf]):
        found.add(np.array(piece, dtype))
    assert (found.nan, found.infinite, found.bins.counts.sum(), found.max) == (1, 2, 4, limits.max)


def test_ranges_span_all_samples_and_only_floats_overflow():
    text = """g (float[3] x) => (float[3] y, int64[3] i, float[n] none)
        <float big = {70000}, float eps = {1e-12}> {
        s = Mul(x, x)  r = Sqrt(x)  t = Add(r, eps)  y = Div(t, big)  i = Cast<to=7>(s)
        no = IsInf(x)  none = Compress(x, no) }"""
    rows, found = surveyed(text, {"x": X}, {"x": -X})
    assert (rows["x"].min, rows["x"].max, rows["r"].nan, rows["r"].count) == (-300, 300, 3, 6)
    assert [row.name for row in found.overflowing] == ["s", "big"]
    assert rows["i"].max == 90000 and rows["none"].min is None and rows["eps"].underflows


def test_a_float16_result_tells_how_large_it_should_have_been():
    text = "g (float16[3] x) => (float16[3] y) { s = Mul(x, x)  y = Sqrt(s) }"
    rows, found = surveyed(text, {"x": X.astype(np.float16)})
    assert (rows["s"].peak, rows["s"].max, rows["y"].infinite) == (90000, 4, 1)
    assert [row.name for row in found.overflowing] == ["s"]


@pytest.mark.parametrize("fill", ["-3.4e38", "-1e9", "-1e5"])
def test_a_mask_is_told_from_an_overflow(fill):
    text = f"""g (float[3] x) => (float[3] y) <float fill = {{{fill}}}, float[3] m = {{0,1,1}}> {{
        mask = Mul(m, fill)  scores = Add(x, mask)  p = Softmax(scores)
        n = Neg(x)  s = Mul(x, n)  y = Add(p, s) }}"""
    rows, found = surveyed(text)
    assert rows["fill"].overflows and rows["scores"].overflows
    assert [row.name for row in found.overflowing] == ["s", "y"]


BODIES = {
    "If": """y = If(yes) <then_branch = a () => (float[3] p) { s = Mul(x, x)  p = Mul(s, k) },
                          else_branch = b () => (float[3] q) { q = Neg(x) }>""",
    "Loop": """y = Loop(two, yes, x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
        d = Identity(c)  s = Mul(v, x)  w = Mul(s, k) }>""",
    "vector": """y = Loop(two, yes, x) <body = b (int64[1] i, bool c, float[3] v) => (bool d, float[3] w) {
        d = Identity(c)  both = Concat<axis=0>(i, i)  n = Size(both)  f = Cast<to=1>(n)
        s = Mul(v, x)  t = Div(k, f)  w = Mul(s, t) }>""",
    "Scan": """y = Scan(x) <num_scan_inputs=1, body = b (float v) => (float w) {
        s = Mul(v, v)  w = Mul(s, k) }>""",
    "nested": """y = Loop(two, "", x) <body = b (int64 i, bool c, float[3] v) => (bool d, float[3] w) {
        d = Identity(c)
        w = If(c) <then_branch = t () => (float[3] p) { s = Mul(v, x)  p = Mul(s, k) },
                   else_branch = e () => (float[3] q) { q = Neg(v) }> }>""",
}


@pytest.mark.parametrize(
    ("kind", "count"), [("If", 3), ("Loop", 6), ("vector", 6), ("Scan", 3), ("nested", 6)]
)
def test_sees_inside_bodies(kind, count):
    text = "g (float[3] x) => (float[3] y) <bool yes = {1}, int64 two = {2}, float k = {1e-3}>"
    text += f"{{ {BODIES[kind]} }}"
    rows, found = surveyed(text)
    assert [row.name for row in found.overflowing] == ["s"]
    assert (rows["s"].count, rows["s"].max) == (count, 90000) and "q" not in rows


def test_a_scan_with_a_batch_axis_is_seen_from_outside():
    text = """g (float[1,3] x) => (float[1,3] y) {
        y = Scan("", x) <num_scan_inputs=1, body = b (float v) => (float w) { w = Mul(v, v) }> }"""
    rows, _ = surveyed(text, {"x": X[None]}, opset=8)
    assert rows["y"].max == 90000 and "w" not in rows


def test_what_overflows_inside_a_function_belongs_to_the_call():
    text = """<ir_version: 10, opset_import: ["": 18, "own": 1]>
        g (float[3] x) => (float[3] y) { n = Neg(x)  y = own.Length(n) }
        <domain: "own", opset_import: ["": 18]> Length (a) => (b) { s = Mul(a, a)  b = Sqrt(s) }"""
    (row,) = surveyed(text)[1].overflowing
    assert row.node.op_type == "Length"
    assert elements_of(loaded(text), row.name, {"x": X}).tolist() == [1, 4, 90000]


@pytest.mark.parametrize(
    ("shape", "is_last"),
    [((1, 64, 56, 56), False), ((1, 48, 64, 3), True), ((2, 7, 7, 512), True), ((9, 5, 1), True)],
)
def test_guesses_where_the_channels_are(shape, is_last):
    assert pictures.is_channels_last(shape) is is_last


def test_a_shrunk_picture_keeps_an_outlier_and_a_nan():
    plane = np.zeros((100, 10), np.float32)
    plane[3, 1], plane[51, 2], plane[99, 9] = -8, np.nan, 8
    tile = pictures.tile(plane, 10)
    assert (tile.levels.shape, tile.least, tile.most) == ((10, 10), -8, 8)
    assert tile.levels[[0, 5, 9, 1], [1, 2, 9, 1]].tolist() == [0, pictures.NOT_FINITE, 254, 127]
