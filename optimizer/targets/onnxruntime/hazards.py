"""Patterns of valid ONNX that onnxruntime's optimizer gets wrong. Found by probing release 1.32."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import IntEnum
from typing import NamedTuple

from onnx import TensorProto

from optimizer.ir.graph import Node, Value, present
from optimizer.ir.quantizers import has_one_scale
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.tensor import Array, Tensor
from optimizer.ir.traits import UNARY
from optimizer.ir.view import GraphView

# onnxruntime copies a Quantize or Dequantize with one scale to the other side of these.
PROPAGATING = frozenset({"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
_BEFORE_LAYER = PROPAGATING | {"Pad"}  # it folds a Pad into the Conv behind it
# It pushes no Transpose through these.
_FIXED = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "AveragePool", "MaxPool", "Flatten", "Shape"})
_UNARY = UNARY | {"Transpose"}
_PACKED = (TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8)  # by its MatMulNBits
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_REACH = 16  # nodes; it keeps the cost of a step independent of the size of the graph


class Risk(IntEnum):
    """How likely the nodes are to trigger a hazard. No step may raise it, since a lower risk may work."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


class OptimizerView(GraphView):
    """The live graph as onnxruntime's optimizer sees it, once it has dropped the no-ops."""

    def source(self, value: Value) -> Value:
        while (node := value.producer) is not None:
            self.note(node)
            if (operand := _passed_on(node)) is None:
                break
            value = operand
        return value

    def real_readers(self, value: Value) -> list[Node | None]:
        """Those behind the no-ops. None stands for an output of the graph."""
        found: list[Node | None] = []
        values = [value]
        while values:
            value = values.pop()
            found += [None] * self.is_output(value)
            for node in self.readers(value):
                self.note(node)
                if _passed_on(node) is value:
                    values.append(node.output)
                else:
                    found.append(node)
        return found

    def above(self, value: Value, through: Collection[str] = ()) -> tuple[Value, list[Node]]:
        """Where the value comes from, and the nodes on the way there."""
        crossed: list[Node] = []
        while (
            (node := (value := self.source(value)).producer) and node.op in through and len(crossed) < _REACH
        ):
            crossed.append(node)
            value = node.input(0)
        return value, crossed

    def below(self, value: Value, through: Collection[str] = ()) -> tuple[Node | None, list[Node]]:
        """The one node that the value goes to, and the nodes on the way there."""
        crossed: list[Node] = []
        while (
            len(readers := self.real_readers(value)) == 1 and (node := readers[0]) and len(crossed) < _REACH
        ):
            if node.op not in through:
                return node, crossed
            crossed.append(node)
            value = node.output
        return None, crossed

    def is_stored(self, value: Value | None, depth: int = 6) -> bool:
        """Whether the value is a constant once onnxruntime has folded. It folds no Dequantize."""
        if value is None or (node := value.producer) is None:
            return value is not None and value.const is not None
        self.note(node)
        foldable = depth > 0 and node.op not in DEQUANTIZE and not node.bodies
        return foldable and all(self.is_stored(each, depth - 1) for each in present(node.inputs))


Assessor = Callable[[Node, OptimizerView], Risk]


class Hazard(NamedTuple):
    roots: tuple[str, ...]
    risk: Assessor
    pattern: str  # to follow "it would leave"; {} is the root
    fault: str  # to follow "onnxruntime's optimizer"


HAZARDS: list[Hazard] = []


def _hazard(roots: tuple[str, ...], pattern: str, fault: str) -> Callable[[Assessor], Assessor]:
    def register(risk: Assessor) -> Assessor:
        HAZARDS.append(Hazard(roots, risk, pattern, fault))
        return risk

    return register


def inlined_op(node: Node) -> str:
    """A function of a convolution between Transposes, as our channels-last ones are, counts as one."""
    if node.function is None or len(node.inputs) < 2:
        return node.op
    inner = [each for each in node.function.node if each.op_type != "Transpose"]
    is_layer = len(inner) == 1 and not inner[0].domain and inner[0].op_type in ("Conv", "ConvTranspose")
    return inner[0].op_type if is_layer else node.op


def _scalar(value: Value | None) -> Array | None:
    node = value and value.made_by("Constant")
    tensor = node.attr("value") if node else value and value.const
    return tensor.numpy().reshape(()) if isinstance(tensor, Tensor) and tensor.size == 1 else None


def _are_equal(a: Value | None, b: Value | None) -> bool:
    return a is b or ((number := _scalar(a)) is not None and bool(number == _scalar(b)))


def _passed_on(node: Node) -> Value | None:
    """The input that a no-op hands on."""
    if node.op in _NEUTRAL:
        for slot in (0, 1) if node.op in ("Add", "Mul") else (0,):
            if (
                _scalar(node.input(1 - slot)) == _NEUTRAL[node.op]
                and node.input(slot).rank == node.output.rank
            ):
                return node.input(slot)
    elif node.op in ("Identity", "Dropout", "Cast", "Expand"):
        x, y = node.input(0), node.output
        if node.op == "Expand" and x.static_shape is None and set(node.input(1).ints() or [0]) != {1}:
            return None  # it may not know the sizes as well as we do
        return x if (x.dtype, x.shape) == (y.dtype, y.shape) else None
    return None


def _moved(transposes: list[Node], rank: int) -> list[int]:
    """The one perm of Transposes in a row, given from the last to the first."""
    perm = list(range(rank))
    for node in transposes:
        own = node.attr("perm") or range(rank)[::-1]
        perm = [own[axis] for axis in perm] if sorted(own) == sorted(perm) else perm
    return perm


@_hazard(
    ("MatMul",), "{} with a transposed matrix on the left and a vector on the right", "computes wrong values"
)
def _transposed_times_vector(node: Node, view: OptimizerView) -> Risk:
    left, rank = node.input(0), node.input(0).rank or 0
    if node.input(1).rank != 1 or rank < 2:
        return Risk.NONE
    source, crossed = view.above(left, ("Transpose",))
    # Our channels-last functions end in a Transpose, which shows when they are inlined.
    if source.producer and source.producer.function and not crossed:
        return Risk.CERTAIN
    if _moved(crossed, rank) == [*range(rank - 2), rank - 1, rank - 2]:
        return Risk.CERTAIN
    return Risk.POSSIBLE if _transpose_may_reach(left, view) else Risk.NONE


def _transpose_may_reach(value: Value, view: OptimizerView) -> bool:
    values = [value]
    for value in values:
        if (maker := view.source(value).producer) and maker.op not in _FIXED:
            if maker.op == "Transpose" or maker.function:
                return True
            values += present(maker.inputs) if len(values) < 2 * _REACH else ()
    return False


@_hazard(("MatMul",), "a float16 input going through a Transpose of its first axis into {}", "crashes")
def _half_input_transposed(node: Node, view: OptimizerView) -> Risk:
    risk = Risk.NONE
    for operand, other in (
        (node.inputs, node.inputs[::-1]) if node.output.dtype == TensorProto.FLOAT16 else ()
    ):
        if operand is None or (rank := operand.rank or 0) < 3:
            continue
        source, crossed = view.above(operand, ("Transpose", "Mul", "Div", "Cast"))
        perm = _moved([each for each in crossed if each.op == "Transpose"], rank)
        batch = list(range(1, rank - 1))
        if source.producer is None and not source.const and perm[:-2] == batch:
            direct = len(crossed) == 1 and view.is_stored(other)
            risk = max(risk, Risk.CERTAIN if direct else Risk.POSSIBLE)
    return risk


@_hazard(("Pad", "CenterCropPad"), "{}, which lists its axes, behind a Transpose", "fails or pads other axes")
def _transposed_into_pad_with_axes(node: Node, view: OptimizerView) -> Risk:
    has_axes = node.optional(3) or "axes" in node.attrs  # it writes a CenterCropPad out with such a Pad
    if not has_axes or not _transpose_may_reach(node.input(0), view):
        return Risk.NONE
    source, crossed = view.above(node.input(0), ("Transpose",))
    is_cancelled = len(crossed) == 1 and source.producer is not None and source.producer.function is not None
    return Risk.POSSIBLE if is_cancelled else Risk.LIKELY


@_hazard(
    ("Resize",),
    "{}, which runs in one layout only, behind a Transpose",
    "moves it to the other layout and fails",
)
def _transposed_into_resize(node: Node, view: OptimizerView) -> Risk:
    """It pushes a Transpose between NCHW and NHWC through a Resize, whether or not it can run the result."""
    x, mode = node.input(0), node.attr("mode")
    is_fragile = mode == "cubic" or len(node.attr("axes", range(4))) < 4
    if x.rank != 4 or not (is_fragile or mode == "linear"):
        return Risk.NONE
    perm = _moved([each for each in view.above(x, _UNARY)[1] if each.op == "Transpose"], 4)
    if perm in ([0, 2, 3, 1], [0, 3, 1, 2]):
        sizes = zip(perm, x.shape or (), node.output.shape or (None,) * 4, strict=False)
        resized = {axis for axis, before, after in sizes if before != after}
        if is_fragile or {1, 3} <= resized:
            return Risk.CERTAIN
    return Risk.POSSIBLE if is_fragile and _transpose_may_reach(x, view) else Risk.NONE


def _dequantized(value: Value, view: OptimizerView) -> tuple[Node | None, int | None, bool]:
    """Its Dequantize, the axis of the value along which the scales run, and whether it is read directly."""
    source, crossed = view.above(value, ("Transpose",))
    node, rank = source.made_by(*DEQUANTIZE), value.rank
    if node is None or has_one_scale(node) or not rank:
        return node, None, not crossed
    return node, _moved(crossed, rank).index(node.attr("axis", 1) % rank), not crossed


@_hazard(
    ("MatMul", "Gemm"),
    "{} behind two Dequantizes, with scales along another axis than its columns",
    "fails or computes wrong values",
)
def _scales_across_product(node: Node, view: OptimizerView) -> Risk:
    left, left_axis, left_direct = _dequantized(node.input(0), view)
    if left is None:
        return Risk.NONE
    right, right_axis, right_direct = _dequantized(node.input(1), view)
    columns = 0 if node.attr("transB") else (node.input(1).rank or 0) - 1
    harmless = (None,) if node.input(1).rank == 1 else (None, columns)
    if right is None or (left_axis is None and right_axis in harmless):
        return Risk.NONE
    reader, _ = view.below(node.output)
    spared = left_axis is not None if node.op == "Gemm" else reader is not None and reader.op in QUANTIZE
    return Risk.CERTAIN if left_direct and right_direct and not spared else Risk.POSSIBLE


@_hazard(
    ("Conv",),
    "{} between Dequantizes and a Quantize, with scales along another axis than its filters",
    "fails or computes wrong values",
)
def _scales_across_convolution(node: Node, view: OptimizerView) -> Risk:
    data = view.above(node.input(0), _BEFORE_LAYER)[0].made_by(*DEQUANTIZE)
    if data is None:
        return Risk.NONE
    weight, axis, _ = _dequantized(node.input(1), view)
    reader, crossed = view.below(node.output, {*PROPAGATING, "Relu", "Clip"})
    if weight is None or reader is None or reader.op not in QUANTIZE:
        return Risk.NONE
    if not axis and has_one_scale(data) and has_one_scale(reader):
        return Risk.NONE
    direct = view.source(node.input(0)).producer is data and not crossed
    return Risk.CERTAIN if direct else Risk.POSSIBLE


@_hazard(
    ("Conv", "ConvTranspose", "Gemm", "MatMul"),
    "{} with a float weight or bias between a Dequantize and a Quantize",
    "quantizes those too",
)
def _float_layer_between_quantizers(node: Node, view: OptimizerView) -> Risk:
    dequantize = view.above(node.input(0), _BEFORE_LAYER)[0].made_by(*DEQUANTIZE)
    if dequantize is None or not has_one_scale(dequantize):
        return Risk.NONE
    # onnxruntime fuses these into the layer first, if their constants have a shape that it knows.
    affine = ("Add",) if node.op in ("MatMul", "Gemm") else ("Add", "Mul", "BatchNormalization")
    reader, crossed = view.below(node.output, {*PROPAGATING, "Relu", "Clip", *affine})
    fused = [each for each in crossed if each.op in affine]
    if (
        reader is None
        or reader.op not in QUANTIZE
        or not all(any(map(view.is_stored, n.inputs)) for n in fused)
    ):
        return Risk.NONE
    if node.op == "MatMul" and not fused:
        return Risk.NONE
    has_bias = view.is_stored(node.optional(2)) or (node.op == "MatMul" and bool(fused))
    if not view.is_stored(node.input(1)) and not (has_bias and _dequantized(node.input(1), view)[0]):
        return Risk.NONE
    return Risk.POSSIBLE if fused else Risk.CERTAIN


@_hazard(
    ("MatMul", "Gemm"),
    "{} with floats on the left and a quantized weight on the right",
    "rounds the floats to 8 bits",
)
def _floats_times_quantized_weight(node: Node, view: OptimizerView) -> Risk:
    weight, axis, direct = _dequantized(node.input(1), view)
    if weight is None or node.input(1).rank != 2 or node.attr("transA") or node.attr("transB"):
        return Risk.NONE
    if weight.input(0).dtype not in _PACKED or not view.is_stored(weight.input(0)):
        return Risk.NONE
    # It folds a Transpose into a weight only if that has one scale.
    fits = axis is None or (direct and axis == (0 if weight.attr("block_size") else 1))
    if not fits or view.above(node.input(0), PROPAGATING)[0].made_by(*DEQUANTIZE):
        return Risk.NONE
    # It first makes a Gemm of MatMul and Add, and leaves that alone unless the bias is a vector.
    add = view.below(node.output)[0]
    is_spared = add is not None and add.op == "Add" and all(each.rank != 1 for each in present(add.inputs))
    return Risk.POSSIBLE if is_spared else Risk.CERTAIN


@_hazard(
    QUANTIZE,
    "{} right behind a Quantize and Dequantize with another scale",
    "merges the two roundings into one",
)
def _requantized(node: Node, view: OptimizerView) -> Risk:
    source, between = view.above(node.input(0), ("Transpose",))
    first = source.made_by(*DEQUANTIZE)
    if first is None or first.input(0).dtype != node.output.dtype:
        return Risk.NONE
    if not has_one_scale(first) or not has_one_scale(node):
        return Risk.NONE
    if all(_are_equal(first.optional(slot), node.optional(slot)) for slot in (1, 2)):
        return Risk.NONE
    quantized, moves = view.above(first.input(0), ("Transpose",))
    if not quantized.made_by(*QUANTIZE) and not moves:
        return Risk.NONE
    return Risk.POSSIBLE if between else Risk.LIKELY if moves else Risk.CERTAIN


@_hazard(QUANTIZE, "{} right behind a Dequantize with scales along another axis", "can drop both")
def _requantized_along_other_axis(node: Node, view: OptimizerView) -> Risk:
    first, axis, direct = _dequantized(node.input(0), view)
    if first is None or axis is None or has_one_scale(node) or first.input(0).dtype != node.output.dtype:
        return Risk.NONE
    if axis == node.attr("axis", 1) % (node.input(0).rank or 1):
        return Risk.NONE
    return Risk.CERTAIN if direct else Risk.POSSIBLE


@_hazard(
    DEQUANTIZE,
    "{}, of a signed type, before an operator that moves or regroups its elements",
    "fails to load the model or clips the values",
)
def signed_dequantize_propagated(node: Node, view: OptimizerView) -> Risk:
    dtype = node.input(0).dtype
    # The Quantize that it adds has the wrong type: without a zero point before opset 21, and in int8 since.
    fails = (
        dtype == TensorProto.INT8 if view.opset >= 21 else dtype != TensorProto.UINT8 and not node.optional(2)
    )
    if not fails or not has_one_scale(node):
        return Risk.NONE
    readers = view.real_readers(node.output)
    for product in readers:
        # It makes a Gemm of MatMul and Add, with a Reshape in front unless that has a matrix already.
        if product and product.op == "MatMul" and product.input(0).rank != 2 and product.input(1).rank == 2:
            adds = (reader := view.below(product.output)[0]) is not None and reader.op == "Add"
            if adds and view.source(product.input(0)) is node.output:
                return Risk.CERTAIN
    ops = {
        mover.op
        for mover in readers
        if mover and mover.op in PROPAGATING
        if not all(_ends_propagation(mover, reader) for reader in view.real_readers(mover.output))
    }
    # A Transpose may be cancelled before it comes to that.
    return Risk.CERTAIN if ops - {"Transpose"} else Risk.POSSIBLE if ops else Risk.NONE


def _ends_propagation(mover: Node, reader: Node | None) -> bool:
    """Whether the reader stops it: a Quantize, or a channels-last function that cancels the Transpose."""
    if reader is None:
        return False
    return reader.op in QUANTIZE or (mover.op == "Transpose" and inlined_op(reader) != reader.op)
