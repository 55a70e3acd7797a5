import pytest

import passlens
from tests.harness import ops, optimized

WEIGHTS = {"w": (3, 3, 1, 1)}
TO_LAST, TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def freed(text, **options):
    result = optimized(text, weights=WEIGHTS, io_layout="free", every_step=True, **options)
    assert passlens.optimize(result.model, io_layout="free", **options).steps == []
    return result.report()["io"], ops(result).count("Transpose")


RESIDUAL = """g (float[2,4,5,3] x) => (float[2,4,5,3] y) {
    r = Relu(x)
    t = Transpose<perm=[0,3,1,2]>(r)
    c = Conv(t, w)
    u = Transpose<perm=[0,2,3,1]>(c)
    y = Add(u, x)
}"""


def test_the_interface_follows_the_operators():
    assert freed(RESIDUAL) == ({"x": TO_FIRST, "y": TO_FIRST}, 0)
    assert freed(RESIDUAL, layout="nhwc") == ({}, 0)


def test_chooses_for_each_port_by_itself():
    text = """g (float[2,3,4,5] x) => (float[2,3,4,5] y) { [kept] c = Conv(x, w) y = Conv(c, w) }"""
    assert freed(text, layout="nhwc", keep_layout=("kept",)) == ({"y": TO_LAST}, 1)


def test_reaches_past_operators_on_smaller_tensors():
    text = """g (float[2,3,8,8] x, float[2,1,4,8] mask) => (float[2,3,4,8] y)
    <int64[1] start = {0}, int64[1] end = {4}, int64[1] axis = {2}> {
        s = Slice(x, start, end, axis)
        m = Mul(s, mask)
        y = Conv(m, w)
    }"""
    io, transposes = freed(text, layout="nhwc")
    assert (io["x"], io["y"], transposes) == (TO_LAST, TO_LAST, 0)


def test_changes_one_side_of_a_lone_transpose():
    text = "g (float[2,3,4] x) => (float[2,4,3] y) { y = Transpose<perm=[0,2,1]>(x) }"
    assert freed(text) == ({"y": [0, 2, 1]}, 0)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2,3] x) => (float[3,2] y) { y = Transpose(x) }",
        """g (float[2,3,3,3] x) => (float[2,3,3,3] y, float[2,3,3,3] z) {
            y = Conv(x, w)
            t = Transpose<perm=[0,3,1,2]>(x)
            z = Conv(t, w)
        }""",
    ],
)
def test_leaves_matrices_and_ports_whose_change_gains_nothing(text):
    assert freed(text) == ({}, 1)
