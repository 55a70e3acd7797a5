import numpy as np
import pytest

from tests.harness import attribute, ops, optimized, reasons


def group_norm(groups=2, opset=21, inner=1.0, gain=(6, 1, 1), back="2,6,5,6", **options):
    text = f"""g (float[2,6,5,6] x) => (float[{back}] y)
        <int64[3] s = {{2,{groups},-1}}, int64[4] t = {{{back}}}> {{
        a = Reshape(x, s)  n = InstanceNormalization<epsilon=0.1>(a, one, zero)  b = Reshape(n, t)
        c = Mul(b, gain)  y = Add(c, bias) }}"""
    constants = {"one": np.full(groups, inner, np.float32), "zero": np.zeros(groups, np.float32)}
    weights = constants | {"gain": gain, "bias": gain}
    return optimized(text, opset=opset, weights=weights, **({"target": "qnn"} | options))


def test_is_one_operator():
    result = group_norm()
    assert (ops(result), attribute(result, "num_groups")) == (["GroupNormalization"], 2)


def test_with_a_group_for_each_channel_it_is_an_instance_norm():
    assert ops(group_norm(groups=6, opset=13)) == ["InstanceNormalization"]


def test_a_gain_for_each_column_stays_outside():
    assert ops(group_norm(gain=(6,))) == ["GroupNormalization", "Mul", "Add"]


@pytest.mark.parametrize("change", [{"inner": 2.0}, {"back": "2,6,6,5"}, {"target": None}])
def test_other_forms_stay(change):
    assert "GroupNormalization" not in ops(group_norm(**change))


def test_not_before_opset_21(tmp_path):
    (path := tmp_path / "mine.toml").write_text('extra_rules = "fuse_group_norm"')
    assert "needs opset 21" in reasons(group_norm(opset=18, target=path), "fuse_group_norm")
