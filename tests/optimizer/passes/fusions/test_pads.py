import pytest

from tests.harness import attribute, ops, optimized, reasons

AROUND = "0, 0, 1, 0, 0, 0, 2, 1"


def padded(pad, reader, widths=AROUND, opset=18):
    return optimized(
        f"""g (float[1,2,h,6] x) => (float[?,?,?,?] y)
        <int64[{widths.count(",") + 1}] p = {{{widths}}}, float one = {{1}}, int64[2] axes = {{-1, 2}}> {{
            t = {pad}
            y = {reader}
        }}""",
        weights={"w": (2, 2, 3, 3)},
        sizes=[{"h": 5}, {"h": 8}],
        opset=opset,
        passes=["fusions"],
    )


@pytest.mark.parametrize(
    ("pad", "reader", "widths", "opset", "pads"),
    [
        ("Pad(x, p)", "Conv<pads=[1,1,0,0], strides=[2,2]>(t, w)", AROUND, 18, [2, 1, 2, 1]),
        (f"Pad<pads=[{AROUND}]>(x)", 'Conv<auto_pad="VALID">(t, w)', AROUND, 7, [1, 0, 2, 1]),
        ("Pad(x, p, , axes)", "Conv(t, w)", "1, 2, 3, 4", 18, [2, 1, 4, 3]),
        ("Pad(x, p)", "AveragePool<kernel_shape=[3,3]>(t)", AROUND, 18, [1, 0, 2, 1]),
    ],
)
def test_zeros_become_padding(pad, reader, widths, opset, pads):
    result = padded(pad, reader, widths, opset)
    assert len(ops(result)) == 1
    assert attribute(result, "pads") == pads


@pytest.mark.parametrize(
    ("pad", "reader", "widths", "reason"),
    [
        ('Pad<mode="reflect">(x, p)', "Conv(t, w)", AROUND, "mode reflect"),
        ("Pad(x, p, one)", "Conv(t, w)", AROUND, "zeros"),
        ("Pad(x, p)", "Conv(t, w)", "0, 0, -1, 0, 0, 0, 0, 0", "crops"),
        ("Pad(x, p)", "Conv(t, w)", "1, 0, 0, 0, 0, 0, 0, 0", "batch"),
        ("Pad(x, p)", 'Conv<auto_pad="SAME_UPPER">(t, w)', AROUND, "auto_pad"),
        ("Pad(x, p)", "MaxPool<kernel_shape=[3,3]>(t)", AROUND, "can win"),
        ("Pad(x, p)", "AveragePool<kernel_shape=[3,3], pads=[1,1,0,0]>(t)", AROUND, "alike"),
        ("Pad(x, p)", "AveragePool<kernel_shape=[2,2]>(t)", AROUND, "smaller than its window"),
    ],
)
def test_other_pads_stay(pad, reader, widths, reason):
    result = padded(pad, reader, widths)
    assert ops(result)[0] == "Pad"
    assert reason in reasons(result, "fuse_pad")


def test_two_pads_merge_only_with_the_same_filling():
    assert ops(padded("Pad(x, p, one)", "Pad(t, p, one)")) == ["Pad"]
    assert ops(padded(f"Pad<pads=[{AROUND}]>(x)", f"Pad<pads=[{AROUND}]>(t)", opset=9)) == ["Pad"]
    assert ops(padded("Pad(x, p, one)", "Pad(t, p)")) == ["Pad", "Pad"]
    assert ops(padded('Pad<mode="edge">(x, p)', "Pad(t, p)")) == ["Pad", "Pad"]


@pytest.mark.parametrize(("opset", "is_fused"), [(18, True), (19, False)])
def test_no_pool_gets_padding_that_an_old_runtime_miscounts(opset, is_fused):
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <int64[8] pads = {0,0,0,0,0,0,1,1}> {
        p = Pad(x, pads)  y = AveragePool<kernel_shape=[2,2]>(p) }"""
    assert ("Pad" not in ops(optimized(text, opset=opset))) == is_fused
