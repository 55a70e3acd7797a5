import numpy as np
import pytest

import passlens
from optimizer.ir.from_proto import read_model
from optimizer.ir.view import GraphView
from optimizer.patterns.activations import PLAIN_GELU, gated, spelled
from optimizer.patterns.matcher import ANY, Add, Mul, Op, Sub, Var
from optimizer.patterns.neighbours import SimplifiedView, path_back, row_after
from optimizer.patterns.norms import DEVIATION, reduced_axes
from tests.harness import parse

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "near": 1.0005, "two": 2, "root": 2**0.5, "inf": np.inf}
WEIGHTS = {name: np.array(number, np.float32) for name, number in NUMBERS.items()} | {"ones": np.ones(3, "f")}
VIEW = GraphView(17)
X = Var("x")


def model_of(body):
    return parse(f"g (float[2,3] x, float[2,3] z) => (float[?,?] y) {{ {body} }}", 17, WEIGHTS)


def values(body):
    graph = read_model(model_of(body))
    return {value.name: value for value in [*graph.main.inputs, *(node.output for node in graph.nodes())]}


def ops(nodes):
    return [node.op for node in nodes]


@pytest.mark.parametrize(
    ("pattern", "body", "matches"),
    [
        (Add(X, 1), "y = Add(x, one)", True),
        (Add(X, 1), "y = Add(one, x)", True),
        (Add(X, 1, ordered=True), "y = Add(one, x)", False),
        (Sub(X, 1), "y = Sub(one, x)", False),
        (Add(X, 1), "y = Mul(x, one)", False),
        (Add(X, 1), "y = Add(x, z)", False),
        (Add(X, 1), "y = Add(x, ones)", False),
        (Add(X, 1), "y = Add(x, inf)", False),
        (Add(X, 0), "y = Add(x, zero)", True),
        (Op("Add Mul", X, 1), "y = Mul(x, one)", True),
        (Mul(X, Op("Relu", X)), "r = Relu(x)  y = Mul(r, x)", True),
        (Mul(X, Op("Relu", X)), "r = Relu(z)  y = Mul(r, x)", False),
        (Op("Clip", X), "y = Clip(x, zero, one)", True),
        (Op("Clip", X, ANY), "y = Clip(x)", False),
        (Op("Clip", X, ANY, 1), "y = Clip(x, , one)", False),
        (Op("Relu") | Op("Tanh"), "y = Tanh(x)", True),
        # The Add must be tried in its second order once the first has bound x to z.
        (Sub(Add(X, ANY), X), "a = Add(z, x)  y = Sub(a, x)", True),
    ],
)
def test_what_matches(pattern, body, matches):
    assert (pattern.match(values(body)["y"], VIEW) is not None) == matches


def test_a_match_has_its_values_and_nodes_and_none_of_a_failed_alternative():
    named = values("r = Relu(x)  y = Add(two, r)")
    pattern = Add(Op("Relu", Var("failed")), 1) | Add(Op("Relu", X).named("inner"), 2)
    found = pattern.match(named["y"], VIEW)
    assert found.values == {"x": named["x"], "inner": named["r"]}
    assert (ops(found.nodes), found.node("inner").op) == (["Add", "Relu"], "Relu")


def test_a_name_may_be_bound_beforehand():
    named = values("y = Add(x, z)")
    assert Add(X, Var("other")).match(named["y"], VIEW, x=named["z"]).values["other"] is named["x"]
    assert Add(X, ANY).match(named["y"], VIEW, x=named["y"]) is None


def test_constants_are_exact_unless_the_caller_allows_more():
    y = values("a = Add(x, near)  y = Mul(a, two)")["y"]
    assert Mul(Add(X, 1), 2).match(y, VIEW) is None
    assert Mul(Add(X, 1), 2).match(y, VIEW, 1e-3).error == pytest.approx(5e-4, rel=0.01)


def test_a_snapshot_is_matched_as_it_was():
    result = passlens.optimize(model_of("i = Identity(x)  y = Relu(i)"), passes=["cleanup"])
    found = []
    for position in (0, len(result.steps)):
        snapshot = result.trace.at(position)
        (y,) = snapshot.outputs(snapshot.graph.main)
        found.append(Op("Relu", Op("Identity")).match(y, snapshot.view()) is not None)
    assert found == [True, False]


def test_walks_skip_missing_steps_and_stop_at_shared_values():
    named = values("a = Relu(x)  b = Neg(a)  c = Exp(b)  d = Abs(c)  y = Add(c, d)")
    assert ops(row_after(named["a"].producer, VIEW, ["Cast"], ["Neg"], ["Exp"], ["Abs"])) == ["Neg", "Exp"]
    assert ops(path_back(named["y"], VIEW, ["Add", "Abs", "Exp"], ["Neg"], 3)) == ["Add", "Exp", "Neg"]
    assert path_back(named["y"], VIEW, ["Add", "Abs", "Exp"], ["Neg"], 2) == []


def test_a_simplified_view_looks_through_no_ops_sizes_and_unfolded_constants():
    named = values("a = Relu(x)  s = Shape(a)  i = Identity(a)  c = Neg(one)  y = Add(i, c)")
    for view, sees in ((VIEW, False), (SimplifiedView(VIEW), True)):
        assert (Add(Op("Relu")).match(named["y"], view) is not None) == sees
        assert (view.only_reader(named["a"], "Add") is not None) == sees
        assert view.is_constant(named["c"]) == sees


GATE = "d = Div(x, root)  e = Erf(d)  a = Add(e, one)"


@pytest.mark.parametrize(
    ("body", "is_gated", "is_plain"),
    [
        (f"{GATE}  m = Mul(x, a)  y = Mul(m, half)", True, True),
        (f"{GATE}  m = Mul(half, a)  y = Mul(m, x)", True, True),
        (f"{GATE}  m = Mul(half, x)  y = Mul(m, a)", True, True),
        (f"{GATE}  m = Mul(x, a)  y = Div(m, two)", True, False),
        (f"{GATE}  m = Mul(x, a)  y = Mul(m, two)", True, False),
        (f"{GATE}  m = Mul(z, a)  y = Mul(m, half)", False, False),
    ],
)
def test_a_gated_activation_is_found_whatever_its_constants(body, is_gated, is_plain):
    named = values(body)
    gate = named["e"].producer
    assert ((named["x"], named["y"]) in [(each.x, each.result) for each in gated(gate, VIEW)]) == is_gated
    assert (spelled(gate, VIEW, PLAIN_GELU) is not None) == is_plain


@pytest.mark.parametrize(("base", "is_centred"), [("d", True), ("x", False)])
def test_a_deviation_tells_a_layer_norm_from_an_rms_norm(base, is_centred):
    named = values(f"""m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  s = Pow({base}, two)
        v = ReduceMean<axes=[-1]>(s)  e = Add(half, v)  y = Sqrt(e)""")
    found = DEVIATION.match(named["y"], VIEW)
    assert (found.values["x"], found.values["epsilon"].name) == (named["x"], "half")
    assert ("mean" in found.values) == is_centred
    assert reduced_axes(found.node("variance"), VIEW) == [-1]
