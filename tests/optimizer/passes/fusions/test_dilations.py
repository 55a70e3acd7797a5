import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons


def through_depth(
    size=(7, 9), block=2, same=True, batch="n", attrs="", back=None, between="Identity", **options
):
    """tf2onnx's form for equal blocks in two dimensions."""
    base = block * same
    fill = [-(each + 2 * base) % block for each in size]
    depthwise = "group" in attrs
    weights = {
        "w": (4, 1 if depthwise else 4, 3, 3),
        "b": (4,),
        "pads": np.array([0, 0, base, base, 0, 0, base + fill[0], base + fill[1]]),
        "starts": np.array([0, 0]),
        "ends": np.array([-each or 2**31 - 1 for each in fill]),
        "axes": np.array([2, 3]),
    }
    height, width = options.pop("declared", size)
    text = f"""g (float[{batch},{height},{width},4] x) => (float[?,?,?,4] y) {{
        a = Transpose<perm=[3,0,1,2]>(x) padded = Pad(a, pads) c = SpaceToDepth<blocksize={block}>(padded)
        d = Transpose<perm=[1,0,2,3]>(c) e = Conv{attrs}(d, w, b) f = {between}(e)
        t = Transpose<perm=[1,0,2,3]>(f) u = DepthToSpace<{back or f"blocksize={block}"}>(t)
        cropped = Slice(u, starts, ends, axes) y = Transpose<perm=[1,2,3,0]>(cropped) }}"""
    return optimized(text, weights=weights, **options)


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("attrs", ["", "<group=4>"])
@pytest.mark.parametrize(
    ("size", "block", "same"), [((7, 9), 2, True), ((9, 8), 3, False), ((4, 3), 4, True)]
)
def test_space_to_depth_around_a_conv_is_a_dilation(size, block, same, attrs, batch):
    result = through_depth(size, block, same, batch, attrs, opset=13)
    assert ops(result) == ["Transpose", "Conv", "Transpose"]
    assert attribute(result, "dilations") == [block, block]
    assert attribute(result, "pads") == [block * same] * 4


def test_the_image_may_be_dynamic():
    result = through_depth(declared="hw", sizes=[{"h": 7, "w": 9}, {"h": 3, "w": 5}])
    assert ops(result) == ["Transpose", "Conv", "Transpose"]


def test_own_pads_and_dilations_grow_with_the_block():
    result = through_depth(attrs="<pads=[1,0,2,1], dilations=[2,1]>", between="Relu")
    assert ops(result) == ["Transpose", "Conv", "Relu", "Transpose"]
    assert attribute(result, "dilations") == [4, 2]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"attrs": "<strides=[2,2]>"}, "strides"),
        ({"attrs": '<auto_pad="SAME_UPPER">'}, "auto_pad"),
        ({"back": 'blocksize=2, mode="CRD"'}, "not just moved back"),
        ({"block": 4, "back": "blocksize=2"}, "not just moved back"),
        ({"between": "Softmax"}, "not just moved back"),
    ],
)
def test_refuses(case, reason):
    result = through_depth(**case)
    assert "SpaceToDepth" in ops(result)
    assert reason in reasons(result, "fuse_dilated_conv")


def through_reshapes(blocks, batch, swapped=False):
    """tf2onnx's form for all other blocks. In one dimension, TensorFlow convolves an image of one row."""
    count = len(blocks)
    coarse, out = [5, 4, 6][:count], [3, 2, 4][:count]
    perm = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), 2 * count + 1]
    back = np.argsort(perm).tolist()
    if swapped:
        back[2], back[4] = back[4], back[2]
    pads = [0, *blocks, 0]
    weights = {
        "pads": np.array(pads * 2),
        "apart": np.array([-1, *np.ravel([coarse, blocks], "F"), 2]),
        "batched": np.array([-1, *[1] * (count == 1), *coarse, 2]),
        "w": (3, 2, *[1] * (count == 1), *[3] * count),
        "unbatched": np.array([*blocks, -1, *out, 3]),
        "whole": np.array([-1, *np.multiply(out, blocks), 3]),
    }
    size, spatial = ",".join(map(str, np.multiply(out, blocks))), max(count, 2)
    text = f"""g (float[{batch},{size},2] x) => (float[{batch},{size},3] y) {{
        padded = Pad(x, pads) a = Reshape(padded, apart) b = Transpose<perm={perm}>(a) c = Reshape(b, batched)
        d = Transpose<perm={[0, spatial + 1, *range(1, spatial + 1)]}>(c) e = Conv(d, w)
        f = Transpose<perm={[0, *range(2, spatial + 2), 1]}>(e)
        t = Reshape(f, unbatched) u = Transpose<perm={back}>(t) y = Reshape(u, whole) }}"""
    return optimized(text, weights=weights)


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("blocks", [(4,), (2, 3), (1, 2), (2, 2, 2)])
def test_reshapes_around_a_conv_are_a_dilation(blocks, batch):
    result = through_reshapes(blocks, batch)
    assert attribute(result, "dilations")[-len(blocks) :] == list(blocks)
    assert "Pad" not in ops(result)


def test_blocks_that_come_back_on_other_axes_are_no_dilation():
    assert "not just moved back" in reasons(through_reshapes((2, 2), 1, swapped=True))
