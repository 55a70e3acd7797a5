"""Chains of Reshapes, Slices, Concats and Casts."""

from functools import partial

import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

fused = partial(optimized, passes=["cleanup", "fusions"], every_step=True)
END = 2**63 - 1


def ints(**lists):
    return {name: np.int64(values) for name, values in lists.items()}


def test_a_chain_of_reshapes_is_one_step():
    result = fused(
        """g (float[n,2,6] x) => (float[?,?] y) {
            a = Reshape(x, s)
            b = Unsqueeze(a, one)
            y = Flatten(b)
        }""",
        weights=ints(s=[0, 3, 4], one=[1]),
    )
    assert ops(result) == ["Reshape"]
    assert len(result.steps) == 1


def test_a_zero_in_the_target_still_means_the_size_that_it_copied():
    result = fused(
        "g (float[2,3,4] x) => (float[6,2,2] y) { a = Reshape(x, s)  y = Reshape(a, t) }",
        weights=ints(s=[6, 4], t=[0, 2, -1]),
    )
    assert ops(result) == ["Reshape"]


@pytest.mark.parametrize(
    ("first", "second", "rank", "left"),
    [
        ("Unsqueeze<axes=[0]>", "Unsqueeze<axes=[2]>", 5, ["Unsqueeze", "Abs"]),
        ("Unsqueeze<axes=[0]>", "Squeeze<axes=[0, 2]>", 2, ["Squeeze", "Abs"]),
        ("Squeeze<axes=[1]>", "Unsqueeze<axes=[1]>", 3, ["Abs"]),
    ],
)
def test_squeezes_merge_at_any_size(first, second, rank, left):
    result = fused(
        f"""g (float[n,1,m] x) => (float[{",".join("?" * rank)}] y) {{
            a = {first}(x)
            b = {second}(a)
            y = Abs(b)
        }}""",
        opset=11,
        sizes=[{"n": 1, "m": 1}, {"n": 0, "m": 3}, {"n": 2, "m": 3}],
    )
    assert ops(result) == left


def test_reshapes_stay_where_the_sizes_cannot_be_written():
    result = fused(
        "g (float[2,3,4] x, int64[2] s) => (float[?,?,?] y) { a = Reshape(x, s)  y = Unsqueeze(a, one) }",
        weights=ints(one=[1]),
        feeds={"x": np.ones((2, 3, 4), np.float32), "s": np.int64([4, 6])},
    )
    assert ops(result) == ["Reshape", "Unsqueeze"]
    assert "too little is known" in reasons(result, "merge_reshapes")


def sliced_twice(size, first, second):
    names = "start", "end", "axis", "step"
    bounds = {
        f"{name}{i}": [v] for i, cut in enumerate((first, second)) for name, v in zip(names, cut, strict=True)
    }
    return fused(
        f"""g (float[{size},5] x) => (float[?,?] y) {{
            a = Slice(x, start0, end0, axis0, step0)
            y = Slice(a, start1, end1, axis1, step1)
        }}""",
        weights=ints(**bounds),
        sizes=[{"n": 2}, {"n": 11}],
    )


@pytest.mark.parametrize(
    ("size", "first", "second"),
    [
        ("n", (-1, -END, 0, -1), (1, 3, -1, 1)),
        ("n", (1, END, 0, 2), (1, END, 0, 2)),
        ("11", (1, -1, 0, 2), (-3, -1, -2, 1)),
        ("11", (4, 6, 0, 1), (5, 9, 0, 1)),
    ],
)
def test_slices_merge(size, first, second):
    assert ops(sliced_twice(size, first, second)) == ["Slice"]


@pytest.mark.parametrize(
    ("second", "reason"), [((-2, END, 0, 1), "from its end"), ((3, 0, 0, -1), "backwards")]
)
def test_slices_stay_where_their_bounds_do_not_compose(second, reason):
    assert reason in reasons(sliced_twice("n", (1, 6, 0, 1), second), "merge_slices")


def test_slices_merge_when_their_bounds_are_attributes():
    result = fused(
        """g (float[4,5] x) => (float[2,2] y) {
            a = Slice<starts=[1], ends=[3]>(x)
            y = Slice<starts=[1], ends=[3], axes=[1]>(a)
        }""",
        opset=9,
    )
    assert ops(result) == ["Slice"]


def rolled(size="6", start=2, **options):
    return fused(
        f"""g (float[n,{size}] x) => (float[n,?] y) {{
            a = Slice(x, zero, two, last)
            b = Slice(x, start, end, last)
            y = Concat<axis=1>(b, a)
        }}""",
        weights=ints(zero=[0], two=[2], start=[start], end=[END], last=[-1]),
        **options,
    )


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_slices_that_share_out_an_axis_are_a_split(opset):
    assert ops(rolled(opset=opset)) == ["Split", "Concat"]


@pytest.mark.parametrize("case", [{"start": 1}, {"start": 3}, {"size": "m"}, {"avoid_ops": ["Split"]}])
def test_slices_stay_on_an_overlap_a_gap_or_an_unknown_size(case):
    assert ops(rolled(**case)) == ["Slice", "Slice", "Concat"]


@pytest.mark.parametrize(("axis", "left"), [(-1, 1), (0, 2)])
def test_concats_merge_along_one_axis(axis, left):
    result = fused(f"""
        g (float[2,2] a, float[2,2] b, float[2,4] c) => (float[?,?] y) {{
            t = Concat<axis=1>(a, b)
            y = Concat<axis={axis}>(c, t)
        }}""")
    assert ops(result) == ["Concat"] * left


@pytest.mark.parametrize(
    ("join", "left"),
    [("<axis=1>(a, b)", 1), ("<axis=1>(x, a, b)", 2), ("<axis=1>(b, a)", 3), ("<axis=0>(a, b)", 3)],
)
def test_a_concat_undoes_a_split_only_in_order(join, left):
    result = fused(f"""
        g (float[2,4] x) => (float[?,?] y) {{
            a, b = Split<axis=-1, num_outputs=2>(x)
            t = Concat{join}
            y = Abs(t)
        }}""")
    assert len(ops(result)) == left


@pytest.mark.parametrize(("join", "left"), [("(a, b, c)", ["a", "b", "c"]), ("(a, b)", None)])
def test_a_split_with_other_readers_is_bypassed_only_where_the_concat_goes(join, left):
    result = fused(f"""
        g (float[2,4] x) => (float[2,?] y, float[2,2] c) {{
            a, b = Split<axis=1, num_outputs=2>(x)
            c = Relu(b)
            t = Concat<axis=1>{join}
            y = Abs(t)
        }}""")
    assert next((node.input for node in result.model.graph.node if node.op_type == "Concat"), None) == left


@pytest.mark.parametrize(
    ("cut", "gone"),
    [
        ("p, q = Split<axis=1>(t, seams)", True),
        ("p, q = Split<axis=1, num_outputs=2>(t)", False),
        ("q = Slice(t, one, four, one)", True),
        ("q = Slice(t, one, three, one)", False),
    ],
)
def test_a_cut_undoes_a_concat_only_at_its_seams(cut, gone):
    result = fused(
        f"g (float[2,1] a, float[2,3] b) => (float[2,?] y) {{ t = Concat<axis=1>(a, b)  {cut}  y = Abs(q) }}",
        weights=ints(seams=[1, 3], one=[1], three=[3], four=[4]),
    )
    assert (ops(result) == ["Abs"]) == gone


CODES = {"float": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "double": 11}


@pytest.mark.parametrize(
    ("start", "middle", "end", "left"),
    [
        ("float16", "float", "float16", 0),
        ("int32", "int64", "int32", 0),
        ("bool", "int64", "float", 1),
        ("uint8", "float16", "float", 1),
        ("float", "float16", "float", 2),
        ("float", "int64", "float", 2),
        ("int32", "float", "int32", 2),
        ("int64", "double", "int64", 2),
        ("int8", "uint8", "int32", 2),
    ],
)
def test_casts_merge_only_if_the_first_loses_nothing(start, middle, end, left):
    result = fused(f"""
        g ({start}[5] x) => ({end}[5] y) {{
            a = Cast<to={CODES[middle]}>(x)
            b = Cast<to={CODES[end]}>(a)
            y = Abs(b)
        }}""")
    assert ops(result).count("Cast") == left
    assert ("cannot hold every" in reasons(result)) == (left == 2)


def test_a_cast_like_of_a_constant_folds():
    result = fused("g (float[2] x) => (float[2] y) <int64 k = {3}> { c = CastLike(k, x)  y = Mul(x, c) }")
    assert ops(result) == ["Mul"]
