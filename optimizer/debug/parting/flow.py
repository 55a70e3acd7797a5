"""The tensors of a model that depend on its inputs, with quantization and other spellings seen through."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import onnx
from onnx import helper

from optimizer.algorithms import reachable
from optimizer.analysis.samples.ports import required_inputs
from optimizer.ir.traits import COMPUTE, RANDOM_OPS, REARRANGING, SELECTING, SIZE_READERS
from optimizer.runtimes.stages import reads

_QUANTIZE, _DEQUANTIZE, _DYNAMIC = "QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"
_TRANSPARENT = {_QUANTIZE, _DEQUANTIZE, _DYNAMIC, "Cast", "CastLike", "Identity", "Dropout"}
_UNSCALED = {"ConvInteger", "MatMulInteger"}
_PLAIN = {
    **dict.fromkeys(["ConvInteger", "FusedConv", "NhwcConv"], "Conv"),
    **dict.fromkeys(["Gemm", "QGemm", "FusedGemm", "FusedMatMul", "MatMulInteger", "MatMulNBits"], "MatMul"),
    **dict.fromkeys(["MatMulIntegerToFloat", "DynamicQuantizeMatMul"], "MatMul"),
    **dict.fromkeys(["Flatten", "Squeeze", "Unsqueeze"], "Reshape"),
}
# The slot of the bias, where that is an Add of its own in another model.
_BIAS = {"Gemm": 2, "FusedGemm": 2, "QGemm": 6}
# The slot of the result's scale, which its zero point follows. Other QLinear operators have them last.
_RESULT_SCALE = {"QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7} | dict.fromkeys(
    ["QLinearConv", "QLinearConvTranspose", "QLinearMatMul", "QLinearAdd", "QLinearMul"], 6
)
_MOST_BEHIND, _MOST_AHEAD = 200, 24


@dataclass(eq=False)
class Point:
    """A tensor."""

    name: str
    place: int  # producers come first
    node: onnx.NodeProto | None = None
    ops: tuple[str, ...] = ()  # what its node does to the numbers, in plain operators; none for a Cast
    sources: list[Point] = field(default_factory=list)
    readers: list[Point] = field(default_factory=list)
    shown: str = ""  # the tensor to fetch: itself, or itself dequantized; empty if it is not compared
    is_output: bool = False
    is_quantized: bool = False  # it, or something before it
    grid: onnx.NodeProto | None = None  # where it is quantized, a Dequantize with its scale
    weights: Sequence[str] = ()  # what else its node reads

    @property
    def op_type(self) -> str:
        return self.node.op_type if self.node else ""

    @property
    def only_moves(self) -> bool:
        return len(self.sources) == 1 and REARRANGING.issuperset(self.ops)

    @property
    def is_layer(self) -> bool:
        return not COMPUTE.isdisjoint(self.ops)

    @cached_property
    def root(self) -> Point:
        """The first tensor that holds these elements, in any order and type."""
        return self.sources[0].root if self.only_moves else self

    @cached_property
    def maker(self) -> tuple[str, ...]:
        """The `ops` of the last node that did anything."""
        return self.ops if self.ops or not self.sources else self.sources[0].maker

    @cached_property
    def names(self) -> list[str]:
        """Its own, and those that it had before it was cast or quantized."""
        before = islice(reachable([self], lambda each: () if each.ops else each.sources), _MOST_AHEAD)
        return [name for each in before for name in (each.name, each.name.removesuffix("_quantized"))]

    def shares_a_name(self, other: Point) -> bool:
        return not set(self.names).isdisjoint(other.names)

    def is_used_like(self, other: Point) -> bool:
        return (self.users, self.outlook) == (other.users, other.outlook)

    @cached_property
    def users(self) -> frozenset[str]:
        """The operators that next compute with its elements."""
        return frozenset(each.ops[0] for each in self._next() if each.ops)

    @cached_property
    def outlook(self) -> frozenset[tuple[str, str]]:
        """As `users`, and those after them, which tells a query from a key's or a value's projection."""
        return frozenset((each.ops[0], op) for each in self._next() if each.ops for op in each.users)

    def _next(self) -> Iterator[Point]:
        found = reachable(self.readers, lambda each: each.readers if each.only_moves else ())
        return (each for each in islice(found, _MOST_AHEAD) if not each.only_moves)

    @property
    def is_rectified(self) -> bool:
        """Only a Relu reads it after Dequantize, so its quantizer was free to drop what is negative."""
        return self.op_type == _DEQUANTIZE and not self.is_output and self.is_read_only_by("Relu")

    def is_read_only_by(self, op_type: str) -> bool:
        return {each.op_type for each in self.readers} == {op_type}

    def behind(self, is_known: Callable[[Point], bool]) -> tuple[list[Point], list[Point]]:
        """The tensors from this one back to the nearest known ones, and then those."""
        found = reachable(self.sources, lambda each: () if is_known(each) else each.sources)
        near = list(islice(found, _MOST_BEHIND))
        return [self, *(each for each in near if not is_known(each))], list(filter(is_known, near))


class Flow:
    def __init__(self, model: onnx.ModelProto) -> None:
        """The nodes of `model` are sorted."""
        self.points: dict[str, Point] = {}
        self.probes: list[onnx.NodeProto] = []  # dequantize the integers that pass between QLinear operators
        self._grids: dict[Point, onnx.NodeProto] = {}  # for quantized integers, a Dequantize that fits
        self._unscaled: set[Point] = set()
        for name in required_inputs(model):
            self.points[name] = Point(name, len(self.points))
        for node in model.graph.node:
            self._add(node)
        names = dict.fromkeys(info.name for info in model.graph.output)
        self.outputs = [self.points.setdefault(name, Point(name, len(self.points))) for name in names]
        for point in self.outputs:
            point.is_output = True
        for point in self.points.values():
            point.shown = self._shown(point)
            _ = point.root, point.maker  # in this order they never recurse
        ops = {node.op_type for node in model.graph.node}
        self.quantizes = bool(self._grids) or not ops.isdisjoint({_DEQUANTIZE, _DYNAMIC, "MatMulNBits"})

    def _add(self, node: onnx.NodeProto) -> None:
        op_type = node.op_type
        names = node.input[:1] if op_type == "CastLike" else reads(node)
        sources = [self.points[name] for name in names if name in self.points]
        if op_type in SIZE_READERS or not (sources or op_type in RANDOM_OPS):
            return
        is_unscaled = not self._unscaled.isdisjoint(sources)
        for slot, name in enumerate(node.output[: 1 if op_type == _DYNAMIC else None]):
            if not name:
                continue
            ops = () if is_unscaled and op_type == "Mul" else _plain(node)
            if slot:
                ops = (*ops, f"output {slot}")
            point = self.points[name] = Point(name, len(self.points), node, ops, sources)
            point.weights = [each for each in names if each and each not in self.points]
            for source in sources:
                source.readers.append(point)
            if op_type in _UNSCALED or (is_unscaled and op_type != "Mul"):
                self._unscaled.add(point)
            if grid := self._grid(node, slot):
                self._grids[point] = grid
            is_dequantized = op_type == _DEQUANTIZE and self.points.get(names[0]) in self._grids
            point.grid = _grid_of(node) if is_dequantized else grid
            is_lossy = bool(grid) or op_type == _DYNAMIC
            point.is_quantized = is_lossy or any(source.is_quantized for source in sources)

    def _grid(self, node: onnx.NodeProto, slot: int) -> onnx.NodeProto | None:
        if node.op_type == _QUANTIZE:
            return _grid_of(node)
        if node.op_type.startswith("QLinear") or node.op_type == "QGemm":
            first = _RESULT_SCALE.get(node.op_type, 3)
            scale = node.input[first : first + 2]
            return helper.make_node(_DEQUANTIZE, ["", *scale], []) if any(scale) else None
        keeps_levels = node.op_type in SELECTING - _TRANSPARENT or node.op_type == "Identity"
        if keeps_levels and (not slot or node.op_type == "Split"):
            data = self.points.get(node.input[-1 if node.op_type == "Where" else 0])
            grid = self._grids.get(data) if data else None
            return grid if grid and not grid.attribute else None  # an axis of scales may have moved
        return None

    def _shown(self, point: Point) -> str:
        if point.is_output or not point.node:
            return point.name
        # A quantizer absorbs the Relu or Clip before it, so what it reads need not be right yet.
        if point.is_read_only_by(_QUANTIZE) or point in self._unscaled or point.op_type == _DYNAMIC:
            return ""
        if point.op_type == _DEQUANTIZE and point.is_read_only_by("Clip"):
            return ""
        if point not in self._grids:
            return point.name
        if point.is_read_only_by(_DEQUANTIZE):
            return ""
        probe = onnx.NodeProto()
        probe.CopyFrom(self._grids[point])
        probe.input[0] = point.name
        probe.output.append(f"passlens.dequantized.{point.place}")
        self.probes.append(probe)
        return probe.output[0]


def _grid_of(node: onnx.NodeProto) -> onnx.NodeProto:
    grid = helper.make_node(_DEQUANTIZE, node.input, [], domain=node.domain)
    grid.attribute.extend(each for each in node.attribute if each.name in ("axis", "block_size"))
    return grid


def _plain(node: onnx.NodeProto) -> tuple[str, ...]:
    if node.op_type in _TRANSPARENT:
        return ()
    op = _PLAIN.get(node.op_type, node.op_type.removeprefix("QLinear"))
    slot = _BIAS.get(node.op_type)
    return (op, "Add") if slot and any(node.input[slot : slot + 1]) else (op,)
