"""The same operator, with simpler inputs, attributes or element types."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import TensorProto

from optimizer.builders.decompositions.indexing import pad_without_axes
from optimizer.builders.formulas import cast, run_in_type
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import ANY_OP, Outcome, rule
from optimizer.ir.graph import Node, present, trimmed
from optimizer.ir.operands import integers, widths_of
from optimizer.ir.schemas import schema_of
from optimizer.ir.traits import MOVING, POOLS, RECURRENT, REDUCTIONS
from optimizer.ir.types import type_name, type_parameter
from optimizer.ir.windows import Window
from optimizer.phrases import listed

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_BY_LENGTH = {"BatchNormalization", "Split"}  # the number of their outputs says what they compute

# The types that hold every value of a narrow one, the likeliest to be taken first.
_WIDER: dict[int, tuple[int, ...]] = {
    TensorProto.BOOL: (TensorProto.INT32, TensorProto.FLOAT),
    TensorProto.UINT8: (TensorProto.INT32, TensorProto.FLOAT),
    TensorProto.INT8: (TensorProto.INT32, TensorProto.FLOAT),
    TensorProto.INT16: (TensorProto.INT32,),  # an NPU computes floats in 16 bits, which hold too few
    TensorProto.UINT16: (TensorProto.INT32,),
    TensorProto.FLOAT16: (TensorProto.FLOAT,),
}
_COMPARING = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BOUNDING = {"Clip", "Max", "Min", "ReduceMax", "ReduceMin"}
_PICKING = MOVING | _BOUNDING | {"Concat", "Pad", "TopK", "Trilu", "Where"}


@rule(ANY_OP)
def drop_defaults(node: Node, rewriter: Rewriter) -> Outcome:
    """Attributes that change nothing, empty inputs at the end and outputs that nothing reads are left out."""
    schema = schema_of(node.op, rewriter.opset)
    if schema is None or node.bodies:
        return None
    idle = dict.fromkeys(name for name in _idle_attributes(node) if name in node.attrs)
    gone = [f"`{name}`" for name in idle]
    inputs, outputs = list(node.inputs), list(node.outputs)
    if node.op in RECURRENT and _runs_to_the_end(node):
        inputs[4] = None
        gone.append("`sequence_lens`")
    gone += ["its empty last input"] * (node.inputs != trimmed(node.inputs))
    while node.op not in _BY_LENGTH and len(outputs) > max(1, schema.min_output) and not outputs[-1].is_used:
        outputs.pop()
    gone += ["the outputs that nothing reads"] * any(value.name for value in node.outputs[len(outputs) :])
    if not gone:
        return None
    plain = rewriter.add_node(node.op, inputs, node.attrs | idle, outputs=len(outputs), succeeds=node)
    rewriter.replace(node, *plain.outputs)
    return f"It does the same without {listed(gone)}."


def _idle_attributes(node: Node) -> Iterator[str]:
    yield from (name for name, value in node.attrs.items() if node.defaults.get(name) == value)
    if node.op in RECURRENT:
        usual = _ACTIVATIONS[node.op] * (2 if node.attr("direction") == "bidirectional" else 1)
        if [name.lower() for name in node.attrs.get("activations", usual)] == usual:
            yield from ("activations", "activation_alpha", "activation_beta")
    elif node.op == "Reshape" and 0 not in (node.input(1).ints() or [0]):
        yield "allowzero"
    elif node.op in REDUCTIONS and integers(node, "axes", 1):
        yield "noop_with_empty_axes"
    elif node.op in POOLS and _windows_fit(node):
        yield "ceil_mode"
    if set(node.attrs.get("dilations", ())) == {1}:
        yield "dilations"


def _runs_to_the_end(node: Node) -> bool:
    lengths, shape = node.optional(4), node.input(0).shape
    return bool(lengths and shape and set(lengths.ints() or ()) == {shape[node.attr("layout", 0)]})


def _windows_fit(pool: Node) -> bool:
    """Whether the last window ends where the padded input does, so that there is nothing to round."""
    return pool.attr("auto_pad") == "NOTSET" and all(
        size is not None and after < span and (size + before + after - span) % stride == 0
        for size, before, after, span, stride in Window(pool).axes()
    )


@rule(ANY_OP)
def state_defaults(node: Node, rewriter: Rewriter) -> Outcome:
    """Attributes that a compiler fails without are written out, with their default values."""
    missing = {name: value for name, value in node.defaults.items() if name not in node.attrs}
    if not missing or node.bodies or not rewriter.target.failure(node, rewriter.view):
        return None
    stated = rewriter.clone(node, **missing)
    if rewriter.target.refuses(stated, rewriter.view):
        return None
    rewriter.replace(node, *stated.outputs)
    return f"It now states {listed(f'`{name}`' for name in missing)}."


@rule("Pad")
def pad_every_axis(node: Node, rewriter: Rewriter) -> Outcome:
    """A Pad with `axes` is one that lists a width for every axis."""
    if node.optional(3) is None or (widths := widths_of(node, node.input(0).rank)) is None:
        return None
    pad_without_axes(node, rewriter)
    return f"The widths {widths} say the same without `axes`."


@rule(*sorted(_PICKING | _COMPARING))
def widen_type(node: Node, rewriter: Rewriter) -> Outcome:
    """An operator that only picks or compares elements runs in a wider type, which holds them all."""
    schema, conditions = schema_of(node.op, rewriter.opset), rewriter.target.conditions(node.op)
    slot = int(node.op == "Where")
    if schema is None or conditions is None or (taken := conditions.types or rewriter.target.types) is None:
        return None
    narrow, parameter = node.input(slot).dtype, schema.inputs[slot].type_str
    wide = next((each for each in _WIDER.get(narrow, ()) if each in taken), None)
    # A reduction of no elements gives an extreme value, which depends on the type.
    if (
        narrow in taken
        or wide is None
        or (node.op in REDUCTIONS and 0 in (node.input(0).static_shape or [0]))
    ):
        return None
    if node.op in ("GatherElements", "GatherND") and node.input(1).const:  # a Gather needs no Cast
        return None
    if node.op == "Clip" and len(present(node.inputs)) < 3:  # an omitted bound depends on the type
        return None
    slots = [i for i in range(len(node.inputs)) if type_parameter(schema.inputs, i) == parameter]
    run_in_type(rewriter, node, wide, slots)
    return f"It runs in {type_name(wide)}, which holds every {type_name(narrow)}."


@rule("Cast")
def cast_in_two_steps(node: Node, rewriter: Rewriter) -> Outcome:
    """A Cast goes by way of a wider type, which holds every value of its input."""
    x, to = node.input(0), node.attr("to")
    if x.dtype not in _WIDER or (wide := _WIDER[x.dtype][0]) == to or to == TensorProto.STRING:
        return None
    rewriter.edit(node, [cast(rewriter, x, wide)])
    return f"It goes by way of {type_name(wide)}."
