import random

import numpy as np
import onnx
import pytest

from optimizer.passes.rank import above_limit, tensors_above_limit
from tests.harness import attribute, ops, optimized, reasons


def perms(result):
    return [list(n.attribute[0].ints) for n in result.model.graph.node if n.op_type == "Transpose"]


def high(result):
    return [entry["tensor"] for entry in tensors_above_limit(result.trace.graph, result.options)]


def transposing(shape, perm):
    sizes = ",".join(map(str, shape))
    after = ",".join(str(shape[axis]) for axis in perm)
    return f"g (float[{sizes}] x) => (float[{after}] y) {{ y = Transpose<perm={list(perm)}>(x) }}"


SHUFFLE = """g (float[N,6,4,5] x) => (float[N,6,4,5] y)
<int64[5] split = {0, 2, 3, 4, 5}, int64[4] join = {0, 6, 4, 5}> {
    a = Reshape(x, split)
    [shuffle] t = Transpose<perm=[0,2,1,3,4]>(a)
    y = Reshape(t, join)
}"""


@pytest.mark.parametrize("passes", [None, ["rank"]])
def test_merges_axes_that_travel_together(passes):
    result = optimized(SHUFFLE, max_rank=4, passes=passes, every_step=True)
    assert ops(result) == ["Reshape", "Transpose", "Reshape"]
    assert perms(result) == [[0, 2, 1, 3]]
    assert high(result) == []
    assert not [remark for remark in result.remarks if remark.notice]


def test_does_nothing_unasked_or_within_the_limit():
    for options in ({}, {"max_rank": 5}):
        assert optimized(SHUFFLE, passes=["rank"], **options).steps == []


def test_drops_axes_of_size_one():
    assert perms(optimized(transposing((2, 1, 3, 4, 5), (4, 3, 2, 1, 0)), max_rank=4)) == [[3, 2, 1, 0]]


def test_needs_no_transpose_where_no_data_moves():
    result = optimized(transposing((2, 1, 3, 1, 5), (3, 0, 2, 1, 4)), max_rank=4, passes=["rank"])
    assert ops(result) == ["Reshape"]


@pytest.mark.parametrize("shape", [(2, 3, 4, 5, 6), (3, 3, 3, 3, 3), ("A", "B", "C", "D", "E")])
@pytest.mark.parametrize("opset", [9, 18])
def test_splits_where_it_must(shape, opset):
    result = optimized(transposing(shape, (4, 2, 0, 3, 1)), opset=opset, max_rank=4, every_step=True)
    assert len(perms(result)) == 2
    assert max(map(len, perms(result))) <= 4
    assert high(result) == ["x", "y"]


def test_partitions_windows_at_any_size():
    result = optimized(
        """g (float[N,H,W,3] x) => (float[?,4,3] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
         int64[3] windows = {-1, 4, 3}> {
            s = Shape(x)
            n = Gather(s, zero)
            h = Gather(s, one)
            w = Gather(s, two)
            rows = Div(h, two)
            columns = Div(w, two)
            target = Concat<axis=0>(n, rows, two, columns, two, three)
            a = Reshape(x, target)
            t = Transpose<perm=[0,1,3,2,4,5]>(a)
            y = Reshape(t, windows)
        }""",
        max_rank=4,
        sizes=[{"N": 1, "H": 4, "W": 6}, {"N": 3, "H": 8, "W": 2}],
    )
    assert perms(result) == [[0, 2, 1, 3]]


def test_lowers_a_transpose_of_unknown_shape():
    result = optimized(
        """g (float[720] x, int64[K] k) => (float[720] y) <int64[1] flat = {-1}> {
            a = Reshape(x, k)
            t = Transpose<perm=[0,1,3,2,4]>(a)
            y = Reshape(t, flat)
        }""",
        max_rank=4,
        feeds={"x": np.arange(720, dtype=np.float32), "k": np.int64([2, 3, 4, 5, 6])},
    )
    assert perms(result) == [[0, 2, 1, 3]]


def test_a_zero_in_the_next_reshape_still_copies_the_old_axis():
    result = optimized(
        """g (float[2,3,4,5,6] x) => (float[2,3,120] y) <int64[3] k = {0, 0, -1}> {
            t = Transpose<perm=[0,1,3,2,4]>(x)
            y = Reshape(t, k)
        }""",
        max_rank=4,
        passes=["rank"],
    )
    assert high(result) == ["x"]


def test_lowers_inside_a_body_and_for_a_body():
    result = optimized(
        """g (float[2,3,4,5,6] x, bool c) => (float[720] y) <int64[1] flat = {720}> {
            t = Transpose<perm=[0,1,3,2,4]>(x)
            y = If(c) <then_branch = a () => (float[720] p) { p = Reshape(t, flat) },
                else_branch = b () => (float[720] q) {
                    u = Transpose<perm=[0,2,1,3,4]>(x)
                    q = Reshape(u, flat)
                }>
        }""",
        max_rank=4,
        sizes=[{}] * 4,
    )
    assert high(result) == ["x"]
    assert "Transpose" in [node.op_type for node in attribute(result, "else_branch").node]


def test_lists_every_tensor_that_stays_above():
    result = optimized(
        """g (float[1,2,3,4,5] x) => (float[1,3,3,4,5] y) { c = Conv(x, w) y = Relu(c) }""",
        weights={"w": (3, 2, 1, 1, 1)},
        max_rank=4,
    )
    assert high(result) == ["x", "w", "c", "y"]
    assert above_limit(result.trace.graph, 5) == []
    (notice,) = [remark.reason for remark in result.remarks if remark.notice]
    assert notice.startswith("4 tensors stay above rank 4: x [1, 2, 3, 4, 5], w")


def test_refuses_a_limit_that_cannot_be_met():
    result = optimized(transposing((2, 3, 4), (0, 2, 1)), max_rank=2)
    assert ops(result) == ["Transpose"]
    assert "no sequence of Transposes of rank 2" in reasons(result)


@pytest.mark.parametrize("seed", range(40))
def test_random_transposes_between_reshapes(seed):
    rng = random.Random(seed)
    limit = rng.choice([3, 4, 5])
    body, weights, name = [], {"flat": np.int64([0, -1])}, "x"
    factors = [rng.choice([1, 2, 2, 3]) for _ in range(rng.randint(4, 6))]
    for i in range(rng.randint(1, 3)):
        rng.shuffle(factors)
        weights[f"k{i}"] = np.int64([0, *factors])
        perm = [0, *rng.sample(range(1, len(factors) + 1), len(factors))]
        body.append(f"r{i} = Reshape({name}, k{i}) t{i} = Transpose<perm={perm}>(r{i})")
        name = f"t{i}"
    size = np.prod(factors)
    text = f"g (float[N,{size}] x) => (float[N,{size}] y) {{ {' '.join(body)} y = Reshape({name}, flat) }}"
    result = optimized(text, weights=weights, max_rank=limit, every_step=True)
    assert all(len(perm) <= limit for perm in perms(result))
    inferred = onnx.shape_inference.infer_shapes(result.model).graph.value_info
    assert all(len(info.type.tensor_type.shape.dim) <= limit for info in inferred)
    assert optimized(result.model, max_rank=limit, passes=["rank"]).steps == []


def test_empty_tensors_work_or_a_notice_says_that_they_do_not():
    text = transposing("ABCDE", (4, 2, 0, 3, 1))
    result = optimized(text, max_rank=4, sizes=[{"B": 0}, {"A": 0, "E": 0}])
    assert "empty tensors" not in reasons(result)
    assert "empty tensors" in reasons(optimized(text, opset=13, max_rank=4))


def test_a_limit_above_the_models_own_rank_lets_transposes_merge():
    text = """g (float[6,4,5,7] x) => (float[7,3,5,8] y) <int64[4] k = {8, 3, 5, 7}> {
        t = Transpose<perm=[1,0,2,3]>(x)
        r = Reshape(t, k)
        y = Transpose<perm=[3,1,2,0]>(r)
    }"""
    assert len(perms(optimized(text))) == 2
    assert [len(perm) for perm in perms(optimized(text, max_rank=5))] == [5]
