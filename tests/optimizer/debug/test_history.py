import numpy as np

from optimizer.debug.history import History
from tests.harness import optimized


def pasts(text, **options):
    """The history of the file's nodes by their output, and that of the final nodes by operator."""
    result = optimized(text, **options)
    history = History(result.trace)
    first = {node.output.name: history.of(node.key) for node in result.trace.first_nodes}
    return first, {node.op: history.of(node.key) for node in result.trace.graph.nodes()}


def outputs(nodes):
    return [node.output.name for node in nodes]


def test_a_merged_node_comes_from_all_its_parts_over_several_steps():
    first, last = pasts("""g (float[2,3,4,5] x) => (float[5,4,2,3] y) {
        a = Transpose<perm=[1,0,2,3]>(x)  b = Transpose<perm=[0,1,3,2]>(a)
        y = Transpose<perm=[2,3,1,0]>(b) }""")
    assert not last["Transpose"].is_original
    assert outputs(last["Transpose"].origins) == ["a", "b", "y"]
    assert first["a"].heirs == (last["Transpose"].node,)
    assert first["a"].events[-1].verb == "removed"


def test_a_folded_node_lives_on_in_the_one_that_took_it_in():
    first, last = pasts(
        "g (float[1,2,4,4] x) => (float[1,2,4,4] y) { c = Conv(x, w) y = BatchNormalization(c,s,s,s,v) }",
        weights={"w": (2, 2, 1, 1), "s": (2,), "v": np.ones(2, np.float32)},
    )
    assert outputs(last["Conv"].origins) == ["y"]
    assert [event.verb for event in last["Conv"].events] == ["edited"]
    assert f"its work went to `{last['Conv'].node.label}`" in first["y"].fate


def test_says_what_became_of_each_node():
    first, last = pasts("""g (float[2] x) => (float[2] y) <float[2] k = {1,2}> {
        dead = Abs(x)  same = Identity(x)  folded = Exp(k)  a = Sin(same)  b = Sin(x)
        y = Sum(a, b, folded) }""")
    assert "nothing needed" in first["dead"].fate
    assert "read `x` instead" in first["same"].fate
    assert "became a constant" in first["folded"].fate
    assert first["y"].survives and "unedited" in first["y"].fate
    assert len(last["Sin"].origins) == 1
