"""LiteRT's own kernels compute in place, and must not spoil a tensor that has other readers."""

import numpy as np
import pytest

from tests.harness import parse
from tests.interpreter import converted, operators


def forked(shared="Add(t, x)", reader="Sub(v, w)", shape=(6, 4)):
    sizes = ",".join(map(str, shape))
    text = f"""g (float[2,3,4] x, float[{sizes}] w) => (float[2,3,4] y) {{
        t = Tanh(x)  b = {shared}  v = Reshape(b, shape)  r = {reader}
        s = Sin(r)  back = Reshape(s, old)  y = Max(back, b)
    }}"""
    return parse(text, 21, {"shape": np.array(shape), "old": np.array([2, 3, 4])})


@pytest.mark.parametrize(
    ("reader", "shape"),
    [
        ("Sub(v, w)", (6, 4)),
        ("Mul(w, v)", (6, 4)),
        ("Softmax(v)", (2, 12)),
        ("Add(v, w)", (2, 1, 3, 2, 1, 2)),
    ],
)
def test_a_view_of_a_tensor_with_other_readers_is_copied(reader, shape):
    _, data = converted(forked(reader=reader, shape=shape))
    assert operators(data).count("SLICE:float32") == 1


@pytest.mark.parametrize("safe", [{"shared": "Cos(t)"}, {"reader": "Max(v, w)"}])
def test_nothing_is_copied_where_no_memory_is_shared(safe):
    assert "SLICE:float32" not in operators(converted(forked(**safe))[1])


def test_a_quantized_view_keeps_its_scale():
    def rounded(name, source):
        return f"{name}_q = QuantizeLinear({source}, s, z)  {name} = DequantizeLinear({name}_q, s, z)"

    text = f"""g (float[2,3,4] x, float[6,4] w) => (float[2,3,4] y) {{
        {rounded("a", "x")}  {rounded("c", "w")}  t0 = Sub(a, one)  {rounded("t", "t0")}
        b0 = Add(t, a)  {rounded("b", "b0")}  v0 = Reshape(b, shape)  {rounded("v", "v0")}
        r0 = Add(v, c)  {rounded("r", "r0")}  back = Reshape(r, old)  y = Max(back, b)
    }}"""
    numbers = {
        "s": np.float32(0.125),
        "z": np.int8(3),
        "one": np.float32(1),
        "shape": [6, 4],
        "old": [2, 3, 4],
    }
    _, data = converted(parse(text, 21, {name: np.asarray(each) for name, each in numbers.items()}))
    assert "SLICE:int8" in operators(data)
