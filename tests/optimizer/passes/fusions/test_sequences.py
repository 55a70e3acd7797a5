import numpy as np
import pytest

from tests.harness import ops, optimized, reasons

NUMBERS = {name: np.array(n) for name, n in {"zero": 0, "one": 1, "two": 2, "last": -1, "back": -2}.items()}


def result_of(body, out="[?,?]", inputs="float[n,5] x", weights=None, **options):
    text = f"g ({inputs}) => (float{out} y) {{ {body} }}"
    return optimized(text, weights=NUMBERS | (weights or {}), every_step=True, **options)


def has_sequence(result):
    return any("Sequence" in op for op in ops(result))


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    ("split", "out"),
    [
        ("<axis=1, keepdims=0>(x)", "[?]"),
        ("<axis=-1>(x)", "[?,?]"),
        ("<axis=1>(x, two)", "[?,?]"),
        ("<axis=1, keepdims=0>(x, sizes)", "[?,?]"),
    ],
)
def test_a_split_sequence_is_a_split(split, out, opset):
    body = f"s = SplitToSequence{split} a = SequenceAt(s, one) b = SequenceAt(s, last) y = Sub(a, b)"
    result = result_of(body, out, weights={"sizes": np.int32([1, 3, 1])}, opset=opset)
    assert not has_sequence(result)


def test_sizes_may_be_inputs_if_their_number_is_fixed():
    body = "s = SplitToSequence<axis=1>(x, sizes) y = SequenceAt(s, last)"
    feeds = {"x": np.arange(10, dtype=np.float32).reshape(2, 5), "sizes": np.int32([2, 3])}
    assert ops(result_of(body, inputs="float[n,5] x, int32[2] sizes", feeds=feeds)) == ["Cast", "Split"]


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(("join", "out"), [("axis=0", "[?,?]"), ("axis=-1, new_axis=1", "[?,?,?]")])
def test_follows_inserts_and_erasures(join, out, opset):
    body = f"""a = Neg(x) b = Abs(x) c = Exp(x)
        s0 = SequenceEmpty() s1 = SequenceInsert(s0, x) s2 = SequenceInsert(s1, a, zero)
        s3 = SequenceInsert(s2, b, last) again = SequenceAt(s3, back) s4 = SequenceInsert(s3, again)
        s5 = SequenceInsert(s4, c) s6 = SequenceErase(s5) s7 = SequenceErase(s6, one)
        y = ConcatFromSequence<{join}>(s7)"""
    assert not has_sequence(result_of(body, out, opset=opset))


def test_a_position_may_follow_from_the_length():
    body = "s = SplitToSequence<axis=1>(x) k = SequenceLength(s) p = Sub(k, two) y = SequenceAt(s, p)"
    assert ops(result_of(body)) == ["Split"]


def test_a_body_reads_the_tensor():
    body = """a = Neg(x) s = SequenceConstruct(x, a)
        y = If(c) <then_branch = t () => (float[n,5] p) { p = SequenceAt(s, zero) },
                   else_branch = e () => (float[n,5] q) { q = ConcatFromSequence<axis=0>(s) }>"""
    assert not has_sequence(result_of(body.replace("[n,5]", "[?,5]"), inputs="float[n,5] x, bool c"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s = SplitToSequence(x) y = SequenceAt(s, last)", "number of parts is only known at run time"),
        ("s = SplitToSequence<axis=1>(x) y = SequenceAt(s, k)", "position of"),
        (
            "s = SplitToSequence<axis=1, keepdims=0>(x, one) a = SequenceAt(s, one) "
            "t = ReduceSum<keepdims=0>(a) y = Add(x, t)",
            "onnxruntime drops the axis",
        ),
    ],
)
def test_refuses(body, reason):
    result = result_of(body, inputs="float[n,5] x, int64 k")
    assert "SplitToSequence" in ops(result)
    assert reason in reasons(result, "unpack_sequence")
