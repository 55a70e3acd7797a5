"""A back end, as every pass sees it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from onnx import TensorProto

from optimizer.errors import InputError
from optimizer.ir.dims import Symbol, symbols_of
from optimizer.ir.graph import Graph, Node, Role, Value
from optimizer.ir.view import GraphView
from optimizer.targets import keys
from optimizer.targets.chips import CHIPS, Chip, find_chip, known_chip
from optimizer.targets.conditions import Conditions
from optimizer.targets.keys import key
from optimizer.targets.registry import FUSED

_PLAIN = Conditions()
_LAYOUT_SENSITIVE = keys.names("""
    Conv ConvTranspose QLinearConv AveragePool LpPool MaxPool GlobalAveragePool GlobalMaxPool LRN Resize
    Upsample BatchNormalization GroupNormalization InstanceNormalization DepthToSpace SpaceToDepth GridSample
    RoiAlign""")


class Failure(NamedTuple):
    stage: str  # the model will not "build", or not "run"
    reason: str


@dataclass(frozen=True)
class Target:
    """A new key of the file is a field here, and a line in docs/targets.md. `Target()` takes everything."""

    name: str = ""  # of a built-in one, or of the file; empty where the user named no target
    path: str = ""  # of the user's file, for messages
    label: str = key("", keys.text)
    compiler: str = key("", keys.one_of("compiler", ("qnn", "rknn", "none")))
    chip: str = key("", keys.text)  # one of its compiler's, or without a compiler only a name
    # What becomes of float32. With int8 the compiler quantizes, and keeps what it cannot in float16.
    computes_in: str = key("float32", keys.one_of("type", ("float32", "float16", "int8")))
    quantizes_per_tensor: bool = key(False, keys.switch)  # so no fold may spread the channels of a weight
    file_format: str = key("onnx", keys.one_of("format", ("onnx", "tflite")))  # that it is lowered for
    max_rank: int | None = key(None, keys.whole(1))
    min_opset: int | None = key(None, keys.whole(11))
    max_opset: int | None = key(None, keys.whole(11))
    fixed_sizes: bool = key(False, keys.switch)
    layout: str = key("nchw", keys.one_of("layout", ("nchw", "nhwc")))  # in which it runs convolutions
    layout_sensitive: tuple[str, ...] = key(_LAYOUT_SENSITIVE, keys.operators)  # they run in that layout
    last_axis: tuple[str, ...] = key((), keys.operators, adds=True)  # transposed unless they work along it
    transposing_einsum: bool = key(False, keys.switch)  # `ik,jk->ij` is one product, with no Transpose
    dense_by_rows: bool = key(False, keys.switch)  # it transposes the input of a dense layer with `transA`
    quantized_groups: bool = key(False, keys.switch)  # integers move only between a Dequantize and a Quantize
    runs_in_order: bool = key(False, keys.switch)  # so the order of the file decides on the pieces
    unstated_rank: int | None = key(None, keys.whole(1))  # such shapes go only into a file that had shapes
    typed_integers: bool = key(False, keys.switch)  # small int64 constants are not stored as raw bytes
    types: frozenset[int] | None = key(None, keys.types)  # for operators that list none of their own
    skip_rules: tuple[str, ...] = key((), keys.names, adds=True)
    extra_rules: tuple[str, ...] = key((), keys.names, adds=True)  # of those that apply only on request
    fuses: tuple[str, ...] = key((), keys.some_of("pattern", FUSED), adds=True)  # so they are left whole
    avoid_ops: tuple[str, ...] = key((), keys.operators, adds=True)  # they run, but no pass creates them
    keep_layout: tuple[str, ...] = key((), keys.names, adds=True)
    fails_on: tuple[str, ...] = key((), keys.operators, adds=True)  # one that it refuses stops the build
    fails_on_data_sizes: bool = key(False, keys.switch)  # as does a size that depends on the data
    cpu_lacks: tuple[str, ...] = key((), keys.operators, adds=True)  # one that it refuses cannot run at all
    takes_others: bool = key(True, keys.switch)  # than those in `ops`
    ops: Mapping[str, Conditions | None] = field(default_factory=dict)  # None: it lacks the operator

    def __str__(self) -> str:
        return self.name

    @property
    def fallback(self) -> str:
        """Where the nodes run that it does not take."""
        return "outside XNNPACK" if self.file_format == "tflite" else "on the CPU"

    @property
    def has_compiler(self) -> bool:
        return self.compiler not in ("", "none")

    @property
    def compiler_quantizes(self) -> bool:
        """Whether it can make an int8 build of a float model. That is then all or nothing."""
        return self.compiler == "rknn"

    @cached_property
    def device(self) -> Chip | None:
        """The chip that its compiler builds for. No rewrite depends on it."""
        return known_chip(self.compiler, self.chip) or CHIPS[self.compiler][0] if self.has_compiler else None

    @property
    def has_float16(self) -> bool:
        return self.device is None or self.device.has_float16

    def on(self, chip: object = None, int8: bool = False) -> Target:
        """The same target on another chip, or built in int8. Raises `InputError` where there is no such."""
        target = replace(self, computes_in="int8") if int8 else self
        if not self.has_compiler:
            return target
        if target.computes_in == "int8" and not self.compiler_quantizes:
            raise InputError(
                f"only Rockchip's compiler quantizes to int8; for {self.compiler}, "
                "quantize the model with onnxruntime and compile that"
            )
        return target if chip is None else replace(target, chip=find_chip(self.compiler, chip).name)

    @property
    def narrows(self) -> bool:
        """Whether it keeps fewer digits of a constant than the model does."""
        return self.computes_in != "float32" or self.quantizes_per_tensor

    def arithmetic(self, dtype: int) -> int:
        """The type in which it computes and stores a tensor of this type."""
        is_halved = dtype == TensorProto.FLOAT and self.computes_in != "float32"
        return TensorProto.FLOAT16 if is_halved else dtype

    def conditions(self, op: str) -> Conditions | None:
        return self.ops.get(op, _PLAIN if self.takes_others or op == "Constant" else None)

    def objections(self, node: Node, view: GraphView) -> Iterator[str]:
        """Every reason why the target refuses the node, assuming that its sizes are fixed."""
        # A compiler inlines a function, and a sealed body goes with its owner.
        if not self.name or node.function is not None or node.scope.is_sealed:
            return
        if (conditions := self.conditions(node.op)) is None:
            yield f"{self.name} has no {node.op_type}"
        elif node.op != "Constant":
            yield from conditions.objections(node, view, self.max_rank, self.types)

    def refuses(self, node: Node, view: GraphView) -> str | None:
        """The first of its `objections`."""
        return next(self.objections(node, view), None)

    def failure(self, node: Node, view: GraphView) -> Failure | None:
        """How a refused node makes the model fail. None if it merely runs on the CPU."""
        conditions = self.conditions(node.op)
        if reason := conditions and conditions.failure(node, view):
            return Failure("build", reason)
        if node.op in self.fails_on:
            return Failure("build", str(self.refuses(node, view)))
        if node.op in self.cpu_lacks:
            return Failure("run", f"{self.refuses(node, view)}, and its runtime has none for the CPU")
        return None

    def cannot_size(self, node: Node, graph: Graph) -> bool:
        """Whether the node stays on the CPU even with the inputs' sizes fixed: its own depend on the data."""
        return self.fixed_sizes and not _symbols([node.input(0), node.output]) <= _symbols(graph.main.inputs)

    def wraps(self, op: str) -> bool:
        """Whether its compiler puts such an operator between Transposes, to run it channels-last."""
        return self.layout == "nhwc" and op in self.layout_sensitive

    def keeps_layout(self, node: Node) -> bool:
        if node.role is Role.WRAPPING:
            return True
        kept = self.keep_layout
        return bool(kept) and (node.op_type in kept or node.label in kept or node.name in kept)


def _symbols(values: Iterable[Value]) -> set[Symbol]:
    return {symbol for value in values for dim in value.shape or () for symbol in symbols_of(dim)}
