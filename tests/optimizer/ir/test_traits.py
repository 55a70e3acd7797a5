"""Every row of the traits: against onnxruntime and the schemas, and through the passes that rely on it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import passlens
from optimizer.ir import traits
from optimizer.passes.transposes.table import NEWEST_OPSET
from tests.harness import ops, optimized, parse, run
from tests.optimizer.passes.fusions.test_dilations import through_depth
from viewer.payloads.captions import family_of

HISTORY = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version)
SCHEMAS = {s.name: s for s in HISTORY if not s.domain and s.since_version <= NEWEST_OPSET}
TYPES = {"float": np.float32, "bool": np.bool_, "int32": np.int32, "uint8": np.uint8, "string": object}
ATTRIBUTES = {
    "BitCast": "<to=6>",
    "BitShift": '<direction="LEFT">',
    "Cast": "<to=1>",
    "Mod": "<fmod=1>",
    "RegexFullMatch": '<pattern="1">',
}
X = np.random.default_rng(0).permutation(64).reshape(1, 4, 4, 4).astype(np.float32) + 0.5
INTEGERS = {"zero": [0], "one": [1], "two": [2], "twos": [2] * 4, "shape": [-1, 8], "pads": [1] * 8}
OPERANDS = {name: np.array(numbers) for name, numbers in INTEGERS.items()} | {
    "grid": np.zeros(X.shape, np.int64),
    "row": np.array([[0]]),
    "mask": np.array([True, False]),
    "scales": np.array([1, 1, 2, 2], np.float32),
}
# The operands and attributes of the operators that need more than `(x)`.
CALLS = {
    "CenterCropPad": "(x, twos)",
    "Compress": "(x, mask)",
    "Concat": "<axis=1>(x, x)",
    "DepthToSpace": "<blocksize=2>(x)",
    "Expand": "(x, one)",
    "Gather": "(x, zero)",
    "GatherElements": "(x, grid)",
    "GatherND": "(x, row)",
    "MaxPool": "<kernel_shape=[2,2]>(x)",
    "Pad": "(x, pads)",
    "Reshape": "(x, shape)",
    "Resize": "(x, , scales)",
    "ReverseSequence": "<batch_axis=0, time_axis=1>(x, two)",
    "ScatterElements": "(x, grid, x)",
    "ScatterND": "(x, row, x)",
    "Slice": "(x, zero, two, two)",
    "SpaceToDepth": "<blocksize=2>(x)",
    "Split": "(x, one)",
    "Tile": "(x, twos)",
    "Unsqueeze": "(x, one)",
}


def each(*sets):
    return pytest.mark.parametrize("op", sorted(set().union(*sets)))


def schema_for(op):
    return SCHEMAS.get(op) or pytest.skip("this onnx does not have it")


def opset_for(op):
    """One that has the operator, and that onnxruntime has had time to implement."""
    schema_for(op)
    return next(v for v in range(18, onnx.defs.onnx_opset_version() + 1) if onnx.defs.has(op, v))


def input_types(op, count=None):
    inputs = onnx.defs.get_schema(op, opset_for(op)).inputs
    count = count or (2 if op in traits.VARIADIC else schema_for(op).min_input)
    slots = [inputs[min(slot, len(inputs) - 1)] for slot in range(count)]
    return [next(name for name in TYPES if f"tensor({name})" in slot.types) for slot in slots]


def call(op, *names):
    return f"{op}{ATTRIBUTES.get(op, '')}({', '.join(names)})"


def evaluate(op, text, feeds):
    model = parse(f"g () => (float y) {{ y = {text} }}", opset_for(op))
    model.graph.output[0].ClearField("type")
    for name, array in feeds.items():
        dtype = numpy_helper.from_array(array).data_type
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    try:
        return run(model, feeds)[0]
    except (Fail, InvalidArgument, InvalidGraph, NoKernel) as error:
        if not isinstance(error, NoKernel) and opset_for(op) <= 22:
            raise
        return pytest.skip("this onnxruntime cannot run it")


def apply(op, *arrays):
    feeds = {f"x{slot}": np.array(array) for slot, array in enumerate(arrays)}
    return evaluate(op, call(op, *feeds), feeds)


def operands(op, count=None):
    rng = np.random.default_rng(0)
    drawn = {
        "float": lambda: rng.uniform(0.1, 3, (3, 3)).astype(np.float32),
        "string": lambda: rng.integers(0, 3, (3, 3)).astype(str).astype(object),
    }
    return [
        drawn[name]() if name in drawn else rng.integers(0, 3, (3, 3)).astype(TYPES[name])
        for name in input_types(op, count)
    ]


def on_floats(op, *numbers):
    """The results at all pairs of these numbers, or at each for an operator of one operand."""
    if set(input_types(op)) != {"float"}:
        pytest.skip("it takes no floats")
    return apply(op, *np.meshgrid(*[np.array(numbers, np.float32)] * len(input_types(op)))).astype(float)


def on_tensor(op, x=X):
    x = x[0, 0] if op in ("EyeLike", "Multinomial") else x
    return evaluate(op, op + CALLS.get(op, "(x)"), {"x": x, **OPERANDS})


def assert_same(got, want):
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(got, want)


def test_the_operators_of_closed_opsets_have_rows():
    old = {s.name for s in HISTORY if not s.domain and s.since_version <= 24}
    assert old <= traits.KNOWN


@each(traits.KNOWN)
def test_a_row_agrees_with_the_schema(op):
    schema = schema_for(op)
    names = [each.name.lower() for each in schema.inputs]
    types = [each.types for each in (*schema.inputs, *schema.outputs)]
    has_body = any(each.type.name == "GRAPH" for each in schema.attributes.values())
    assert (op in traits.CONTROL_FLOW) == has_body
    assert (op in traits.POOLS) == ("ceil_mode" in schema.attributes)
    assert (op in traits.RECURRENT) == ("hidden_size" in schema.attributes)
    assert (op in traits.REDUCTIONS) == ("noop_with_empty_axes" in schema.attributes)
    assert (op in traits.RANDOM_OPS or op == "Dropout") == ("seed" in schema.attributes)
    assert op not in traits.WINDOWED or {"strides", "pads"} <= set(schema.attributes)
    assert op not in traits.INDEXING or names[1] == "indices"
    assert op not in traits.CONTAINERS or any("seq(" in name for each in types for name in each)
    assert op not in traits.QLINEAR or names[1].endswith("scale")
    assert op not in traits.FILTER_SLOT or names[traits.FILTER_SLOT[op]] in ("w", "b")
    assert op not in traits.LAYERS or (names[1] in ("w", "b") and "tensor(float)" in types[1])
    assert op not in traits.ELEMENTWISE or len(schema.outputs) == 1
    assert sum(op in family for family in traits.FAMILIES.values()) == bool(family_of(op))


@each(traits.ELEMENTWISE)
def test_an_element_depends_on_its_own_place_alone(op):
    arrays = operands(op)
    whole = apply(op, *arrays)
    assert_same(apply(op, *(array.T[1:, :2] for array in arrays)), whole.T[1:, :2])
    if op in traits.UNARY:
        assert_same(apply(op, arrays[0], *(array[:1, :1] for array in arrays[1:])), whole)


@each(traits.BROADCASTING)
def test_any_operand_broadcasts_and_only_some_commute(op):
    arrays = operands(op, 3 if op in traits.VARIADIC else None)
    for slot, array in enumerate(arrays):
        small, full = ([*arrays[:slot], new, *arrays[slot + 1 :]] for new in (array[0], array[[0, 0, 0]]))
        assert_same(apply(op, *small), apply(op, *full))
    if op in traits.COMMUTATIVE:
        assert_same(apply(op, *arrays[::-1]), apply(op, *arrays))
    else:
        assert not np.array_equal(apply(op, *arrays[:-2], *arrays[:-3:-1]), apply(op, *arrays))


@each(traits.ELEMENTWISE & traits.BOUNDED)
def test_what_is_bounded_gives_no_infinity(op):
    assert not np.isinf(on_floats(op, -np.inf, -3e38, -1, 0, 1, 3e38, np.inf)).any()


@each(traits.UNARY - {"BitCast", "CastLike"})
def test_steps_and_ends_of_the_domain_are_declared(op):
    values = on_floats(op, *np.linspace(-2, 2, 4001))
    if np.isnan(values).any():
        assert op in traits.STEEP
    if op not in traits.STEEP | {"Reciprocal"}:
        assert (np.abs(np.diff(values)).max() > 0.1) == (op in traits.STEPPING)
    if op in traits.EVEN_AT_ZERO:
        assert on_floats(op, -0.0).tobytes() == on_floats(op, 0.0).tobytes()


WITHOUT_CALL = {"MaxUnpool", "Scatter", "TensorScatter", "TopK", "Upsample"}


@each(traits.SELECTING - traits.CONTAINERS - traits.CONTROL_FLOW - WITHOUT_CALL)
def test_selecting_makes_no_new_numbers(op):
    if op in traits.ELEMENTWISE:
        arrays = operands(op)
        assert np.isin(apply(op, *arrays), arrays[:1] if op in traits.MOVING else arrays).all()
        return
    result = on_tensor(op)
    assert np.isin(result, X if op in traits.MOVING else [0, *X.flat]).all()
    assert op not in traits.REARRANGING or sorted(result.flat) == sorted(X.flat)
    assert op not in traits.RESHAPING_OPS or list(result.flat) == list(X.flat)


@each(traits.IGNORING_VALUES - traits.CONTAINERS)
def test_values_are_ignored(op):
    text, x = f"{op}{'<seed=1.0>' * (op in traits.RANDOM_OPS)}(x)", X[0, 0]
    assert_same(evaluate(op, text, {"x": x}), evaluate(op, text, {"x": -x}))


@each(traits.REDUCTIONS)
def test_a_reduction_keeps_its_axes_itself(op):
    text = f"""g (float[2,3] x) => (float[2,1] y) {{
        a = Abs(x) r = {op}<keepdims=0>(a, one) y = Unsqueeze(r, one) }}"""
    assert ops(optimized(text, weights={"one": OPERANDS["one"]})) == ["Abs", op]


def through(op, before, after, shape, **weights):
    """`before` makes `t` of `x`, the operator `r` of that and scalars, and `after` makes `y`."""
    first, *others = input_types(op)
    if "string" in (first, *others):
        pytest.skip("the harness feeds no text")
    apply(op, *operands(op))
    scalars = {f"s{slot}": np.array(3 - slot, TYPES[name]) for slot, name in enumerate(others)}
    to = helper.np_dtype_to_tensor_dtype(np.dtype(TYPES[first]))
    text = f"""g (float[2,3,4] x) => (float{shape} y) {{
        {before} c = Cast<to={to}>(t) e = {call(op, "c", *scalars)} r = Cast<to=1>(e) {after} }}"""
    feeds = {"x": np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 4)).astype(np.float32)}
    feeds["x"] += op == "Acosh"
    feeds["x"] *= 1 if first == "float" else 4
    return ops(optimized(text, opset=opset_for(op), weights=weights | scalars, feeds=feeds))


@each(traits.ELEMENTWISE)
def test_transposes_and_reshapes_go_around_an_elementwise_operator(op):
    there = "t = Transpose<perm=[0,2,1]>(x)"
    assert "Transpose" not in through(op, there, "y = Transpose<perm=[0,2,1]>(r)", [2, 3, 4])
    flattened = "p = Transpose<perm=[0,2,1]>(x) t = Flatten(p)"
    assert "Transpose" not in through(op, flattened, "y = MatMul(r, w)", [2, 5], w=(12, 5))
    back = np.array([2, 3, 4])
    left = through(op, "t = Flatten(x)", "y = Reshape(r, back)", [2, 3, 4], back=back)
    assert not traits.RESHAPING_OPS.intersection(left)


@each(traits.UNARY & traits.ACTIVATION)
def test_a_dilation_is_found_across_an_activation(op):
    apply(op, *operands(op))
    assert "SpaceToDepth" not in ops(through_depth(between=op, opset=opset_for(op), atol=1e-4))


@each(traits.BROADCASTING - traits.VARIADIC - {"StringConcat"})
def test_an_expand_goes_and_swapped_twins_merge_only_if_they_commute(op):
    arrays = operands(op)
    feeds = dict(zip("cab"[-len(arrays) :], arrays, strict=True))
    inputs = ", ".join(f"{type}[3,3] {name}" for type, name in zip(input_types(op), feeds, strict=True))
    head = list(feeds)[:-2]
    text = f"""g ({inputs}) => (float[6,3] y) {{ row = Slice(b, zero, one) e = Expand(row, full)
        p = {call(op, *head, "a", "e")} q = {call(op, *head, "e", "a")}
        both = Concat<axis=0>(p, q) y = Cast<to=1>(both) }}"""
    weights = {"zero": OPERANDS["zero"], "one": OPERANDS["one"], "full": np.array([3, 3])}
    apply(op, *arrays)
    left = ops(optimized(text, weights=weights, feeds=feeds))
    assert "Expand" not in left
    assert left.count(op) == (1 if op in traits.COMMUTATIVE else 2)


def test_reshapes_stay_around_an_operator_that_only_takes_their_type():
    text = """g (float[1,1] x) => (float[1,1] y) <float c = {2.0}, int64[1] flat = {1}, int64[2] to = {1,1}> {
        t = Reshape(x, flat) r = CastLike(c, t) y = Reshape(r, to) }"""
    assert "Reshape" in ops(optimized(text, passes=["fusions"]))


@pytest.mark.parametrize(("op", "stays"), [("Tanh", True), ("Sigmoid", False)])
def test_adding_zero_stays_where_its_sign_reaches_a_division(op, stays):
    text = f"""g (float[2] x) => (float[2] y) <float z = {{0}}> {{
        s = Add(x, z) t = {op}(s) y = Reciprocal(t) }}"""
    assert ("Add" in ops(optimized(text, feeds={"x": np.float32([-0.0, 1])}))) == stays


@pytest.fixture
def newer_operator():
    parameter = onnx.defs.OpSchema.FormalParameter
    schema = onnx.defs.OpSchema(
        "Novel", "", 18, inputs=[parameter("x", "tensor(float)")], outputs=[parameter("y", "tensor(float)")]
    )
    onnx.defs.register_schema(schema)
    yield
    onnx.defs.deregister_schema("Novel", 18, "")


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[1,0]>(x) r = Novel(t) y = Transpose<perm=[1,0]>(r)",
        "r = Novel(x) y = Clip(r)",
        "a = Mul(x, c) b = Mul(a, c) y = Novel(b)",
    ],
)
def test_nothing_is_assumed_of_an_operator_without_a_row(newer_operator, body):
    model = parse(f"g (float[2,3] x) => (float[2,3] y) <float c = {{0.3}}> {{ {body} }}")
    assert ops(passlens.optimize(model)) == [node.op_type for node in model.graph.node]
    known = parse(
        f"g (float[2,3] x) => (float[2,3] y) <float c = {{0.3}}> {{ {body.replace('Novel', 'Tanh')} }}"
    )
    assert len(ops(optimized(known))) < len(known.graph.node)


def test_a_foreign_operator_takes_the_colour_of_a_name_in_its_own():
    assert [family_of(op) for op in ("FusedConv", "BiasGelu", "Own")] == ["compute", "activation", ""]
