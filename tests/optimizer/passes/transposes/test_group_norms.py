import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

NPU = {"layout": "nhwc", "io_layout": "nhwc", "aggressive": True}
TORCH = """grouped = Reshape(a, groups) normed = InstanceNormalization<epsilon=0.01>(grouped, s, t)
    size = Shape(a) back = Reshape(normed, size) scaled = Mul(back, g) z = Add(scaled, b)"""


def weights_of(groups, spatial):
    units = (1,) * spatial
    return {
        **{"groups": np.array([0, groups, -1]), "s": (groups,), "t": (groups,)},
        **{"g": (6, *units), "b": (6, *units), "gamma": (6,), "beta": (6,), "w": (6, 6, *units)},
    }


def between_convs(shape="2,6,5,4", groups=2, norm=TORCH, **options):
    text = (
        f"g (float[{shape}] x) => (float[{shape}] y) {{ a = Conv(x, w) {norm} r = Relu(z) y = Conv(r, w) }}"
    )
    return optimized(text, weights=weights_of(groups, shape.count(",") - 1), **options)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("shape", ["1,6,3,2", "n,6,h,w", "n,6,7", "2,6,3,3,3"])
def test_runs_channels_last(shape, groups, opset):
    assert "Transpose" not in ops(between_convs(shape, groups, opset=opset, **NPU))


def test_so_does_the_standard_operator():
    norm = "z = GroupNormalization<num_groups=3>(a, gamma, beta)"
    assert "Transpose" not in ops(between_convs(norm=norm, opset=21, **NPU))


def test_the_standard_operator_still_tells_the_layout_of_an_input():
    text = """g (float[2,6,5,4] x) => (float[2,6,5,4] y) {
        y = GroupNormalization<num_groups=3>(x, gamma, beta) }"""
    result = optimized(text, opset=21, weights=weights_of(3, 2), **NPU)
    assert set(result.trace.at(len(result.steps)).io()) == {"x", "y"}
    assert "Transpose" not in ops(result)


def test_cancels_the_transposes_of_a_channels_last_model():
    text = f"""g (float[n,5,4,6] x) => (float[n,5,4,6] y) {{
        a = Transpose<perm=[0,3,1,2]>(x) {TORCH} y = Transpose<perm=[0,2,3,1]>(z) }}"""
    assert "Transpose" not in ops(optimized(text, weights=weights_of(2, 2), aggressive=True))


@pytest.mark.parametrize("options", [{"aggressive": True}, {"layout": "nhwc"}])
def test_stays_where_nothing_is_gained_or_asked(options):
    assert any(op.startswith("InstanceNormalization") for op in ops(between_convs(**options)))


def test_groups_must_hold_whole_channels():
    assert "ReduceMean" not in ops(between_convs(groups=4, **NPU))


def test_obeys_keep_layout():
    result = between_convs(keep_layout=["InstanceNormalization"], **NPU)
    assert "--keep-layout" in reasons(result, "write_out_group_norm")
