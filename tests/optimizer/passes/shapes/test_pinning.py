import numpy as np
import pytest

import passlens
from optimizer.errors import InputError
from optimizer.run.equalities import relied_on
from optimizer.shapes.inputs import describe_inputs
from tests.harness import ops, parse
from tests.optimizer.passes.shapes.sizing import fused, inferred, operand

PAIR = """g (float[n,w] x, float[n,6] z) => (float[?,?] y) <int64[1] six = {6}> {
    s = Shape<end=1>(x) target = Concat<axis=0>(s, six) r = Reshape(z, target) y = Concat<axis=1>(x, r) }"""


def sizes_of(info):
    return [dim.dim_value or dim.dim_param for dim in info.type.tensor_type.shape.dim]


def test_pinned_sizes_fold_and_reach_the_interface():
    text = "g (float[n,w] x) => (float[?,?] y) { s = Shape(x) t = Transpose(x) y = Reshape(t, s) }"
    result = fused(text, input_shape={"x": (2, 5)}, sizes=[{"n": 2, "w": 5}])
    assert operand(result, "Reshape") == [2, 5]
    assert sizes_of(result.model.graph.input[0]) == sizes_of(result.model.graph.output[0]) == [2, 5]


@pytest.mark.parametrize(
    "pin", [{"input_shape": "x:2,-1"}, {"input_shape": [2, -1]}, {"input_shape": ["2x?"]}]
)
def test_some_sizes_stay_dynamic(pin):
    text = "g (float[n,w] x) => (float[n,w] y, int64[1] s) { s = Shape<end=1>(x) y = Relu(x) }"
    result = fused(text, **pin, sizes=[{"n": 2, "w": 5}, {"n": 2, "w": 7}])
    assert "Shape" not in ops(result)
    assert sizes_of(result.model.graph.input[0]) == sizes_of(result.model.graph.output[0]) == [2, "w"]


def test_a_fixed_size_cannot_be_made_dynamic():
    result = passlens.optimize(parse(PAIR), input_shape="z:2,-1")
    assert sizes_of(result.model.graph.input[1]) == [2, 6]
    assert any(r.notice and "axis 1 of 'z' stays 6" in r.reason for r in result.remarks)


def test_a_name_that_a_pin_leaves_dynamic_is_still_listed():
    result = passlens.optimize(parse(PAIR), input_shape="x:-1,5 z:-1,6", trust_dim_names=True)
    assert [equality["name"] for equality in relied_on(result.trace)] == ["n"]


def test_a_pin_reaches_inputs_that_share_a_trusted_name():
    assert inferred(PAIR, input_shape={"x": (2, 5)}).main.inputs[1].shape != (2, 6)
    assert inferred(PAIR, input_shape={"x": (2, 5)}, trust_dim_names=True).main.inputs[1].shape == (2, 6)


@pytest.mark.parametrize(
    ("pin", "fault"),
    [
        ({"q": (1, 2)}, "there is no input 'q'"),
        ("m=2", "there is no input or dimension 'm'"),
        ("n=2,3", "'n' is a dimension, and takes one size"),
        ("1,2", "put the input's name before its sizes"),
        ({"x": (1, 2, 3)}, "'x' has rank 2, not 3"),
        ({"z": (1, 7)}, "axis 1 of 'z' is fixed at 6, not 7"),
        ({"x": (2, 5), "z": (3, 6)}, "at these sizes the Reshape"),
    ],
)
def test_a_bad_pin_lists_the_inputs(pin, fault):
    with pytest.raises(InputError) as error:
        passlens.optimize(parse(PAIR), input_shape=pin)
    assert fault in str(error.value)
    assert str(error.value).endswith("the model's inputs are x [n, w], z [n, 6]")


def test_the_form_shows_the_inputs_as_declared():
    first, second = describe_inputs(inferred(PAIR, input_shape={"x": (2, 5)}))
    assert first == {"name": "x", "dtype": "float", "dims": ["n", "w"], "dynamic": True, "pinned": [2, 5]}
    assert (second["dims"], second["pinned"]) == (["n", 6], None)


def test_a_step_that_relies_on_a_shared_name_is_listed():
    result = fused(PAIR, trust_dim_names=True)
    assert ops(result) == ["Concat"]
    (equality,) = relied_on(result.trace)
    assert equality["dimensions"] == [{"input": "x", "axis": 0}, {"input": "z", "axis": 0}]
    assert (equality["name"], len(equality["steps"])) == ("n", 1)


def test_a_pin_that_spreads_by_name_is_listed():
    text = "g (float[n] x, float[n] z) => (int64[1] y) { y = Shape(z) }"
    result = fused(text, input_shape={"x": (3,)}, sizes=[{"n": 3}], trust_dim_names=True)
    assert [equality["name"] for equality in relied_on(result.trace)] == ["n"]


def test_a_shared_name_that_no_step_needs_is_not_listed():
    text = """g (float[n,6] x, float[n,6] z) => (float[?,?,?] y) <int64[2] split = {2, 3}> {
        sum = Add(x, z) s = Shape<end=1>(sum) target = Concat<axis=0>(s, split) y = Reshape(sum, target) }"""
    result = fused(text, trust_dim_names=True)
    assert (ops(result), relied_on(result.trace)) == (["Add", "Reshape"], [])


COMPARED = "g (float[{0}] x, float[{0}] z) => (int64[1] y) {{ a = Shape(x) b = Shape(z) y = Sub(a, b) }}"
UNEQUAL = {"x": np.zeros(2, np.float32), "z": np.zeros(5, np.float32)}


def test_equal_names_may_hide_unequal_sizes():
    assert relied_on(fused(COMPARED.format("n"), trust_dim_names=True).trace)
    for options in ({}, {"distrust_dim_names": True}):
        assert relied_on(fused(COMPARED.format("n"), feeds=UNEQUAL, **options).trace) == []
    with pytest.raises(InputError, match="opposites"):
        fused(COMPARED.format("n"), trust_dim_names=True, distrust_dim_names=True)


CACHED = """g (float[batch,new] ids, float[batch,past] cache, float[past] past)
    => (float[?,?] y, float[past] z) { y = Concat<axis=1>(cache, ids) z = Relu(past) }"""


@pytest.mark.parametrize(
    ("pins", "sizes"),
    [
        ("batch=1,new=7", [[1, 7], [1, "past"], ["past"]]),
        ({"batch": 2}, [[2, "new"], [2, "past"], ["past"]]),
        ("new=3 ids=2,-1", [[2, 3], ["batch", "past"], ["past"]]),
        ("new=3 ids=2,4", [[2, 4], ["batch", "past"], ["past"]]),  # the more exact pin wins
        ("past=5", [["batch", "new"], ["batch", "past"], [5]]),  # so does an input
    ],
)
def test_a_dimension_is_pinned_by_its_name(pins, sizes):
    result = passlens.optimize(parse(CACHED), input_shape=pins)
    assert list(map(sizes_of, result.model.graph.input)) == sizes


def test_a_dimension_that_is_pinned_above_a_cut_holds_at_the_cut():
    text = "g (float[n,w] x) => (float[?,?] y) { t = Transpose(x) y = Relu(t) }"
    result = passlens.optimize(parse(text), input_shape="n=2", cut_from="t")
    assert sizes_of(result.model.graph.input[0]) == ["w", 2]


@pytest.mark.parametrize("name", ["?", "None", "-1", ""])
def test_placeholders_are_never_trusted(name):
    model = parse(COMPARED.format("n"))
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    assert "Sub" in ops(fused(model, feeds=UNEQUAL, trust_dim_names=True))


def test_a_name_repeated_within_an_input_is_not_trusted():
    graph = inferred("g (float[n,n] x) => (y) { y = Relu(x) }", trust_dim_names=True)
    rows, columns = graph.main.inputs[0].shape
    assert rows != columns


@pytest.mark.parametrize(
    ("other", "node", "is_forced"),
    [
        ("n,3", "Concat<axis=1>(x, z)", True),
        ("3,n", "MatMul(z, x)", True),
        ("n,3", "Concat<axis=0>(x, z)", False),
        ("n,3", "Add(x, z)", False),  # either may be 1
        ("n,past", "Concat<axis=1>(x, z)", False),  # an empty one may have any size
    ],
)
def test_only_the_graph_makes_sizes_of_one_name_equal(other, node, is_forced):
    x, z = inferred(f"g (float[n,3] x, float[{other}] z) => (y) {{ y = {node} }}").main.inputs
    assert (x.shape[0] in z.shape) == is_forced
