import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

RANDOM = np.random.default_rng(0)


def scaled(body, groups=1, factor=(6, 1, 1), outputs="", **options):
    text = f"""g (float[2,6,5,6] x) => (float[2,12,5,6] y{outputs}) {{
        {body}  y = Conv<group={groups}, pads=[1,1,1,1]>(f, w) }}"""
    factor = RANDOM.uniform(0.5, 2, factor) if isinstance(factor, tuple) else factor
    weights = {"w": (12, 6 // groups, 3, 3), "a": np.asarray(factor, np.float32), "b": (6, 1, 1)}
    return optimized(text, weights=weights, **({"target": "qnn"} | options))


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("factor", [(), (6, 1, 1), (1, 6, 1, 1)])
def test_a_factor_joins_the_weights(groups, factor):
    assert ops(scaled("f = Mul(a, x)", groups, factor)) == ["Conv"]
    assert ops(scaled("f = Div(x, a)", groups, factor)) == ["Conv"]


def test_a_shift_stays_in_front_of_the_padding():
    assert ops(scaled("m = Mul(x, a)  f = Add(m, b)", 3)) == ["Add", "Conv"]


def test_only_for_a_target_that_asks():
    assert ops(scaled("f = Mul(x, a)", target=None)) == ["Mul", "Conv"]


def test_not_a_factor_for_each_column():
    assert "Mul" in ops(scaled("f = Mul(x, a)", factor=(6,)))


def test_not_a_product_that_others_read():
    assert "Mul" in ops(scaled("f = Mul(x, a)", outputs=", float[2,6,5,6] f"))


def test_not_a_shift_behind_a_factor_of_zero():
    result = scaled("m = Mul(x, a)  f = Add(m, b)", factor=np.arange(6.0).reshape(6, 1, 1))
    assert "Mul" in ops(result)
    assert reasons(result, "fuse_input_scale")


def test_not_the_half_of_a_gelu():
    body = """r = Constant<value_float=1.4142135>()  one = Constant<value_float=1.0>()
        d = Div(x, r)  e = Erf(d)  s = Add(e, one)  m = Mul(x, s)  f = Mul(m, a)"""
    result = scaled(body, factor=0.5, skip_rule=["fuse_gelu"])
    assert "may end a Gelu" in reasons(result, "fuse_input_scale")
    assert ops(result).count("Mul") == 2
