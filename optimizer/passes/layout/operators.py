"""The operators that ONNX defines as channels-first, and the layout of each of their operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from optimizer.ir.graph import Node, Value
from optimizer.ir.traits import FILTER_SLOT, POOLS
from optimizer.passes.layout.names import BIAS, SPATIAL, Layout, channels_first, channels_last


@dataclass(frozen=True)
class Operator:
    """Input 0 and the first output are features. The numbers are input slots."""

    filter: int | None = None  # from the traits
    bias: tuple[int, ...] = ()  # vectors with one element for each channel
    filter_channels: str = "OI"  # the first two axes of the filter, as ONNX has them
    rank: int | None = None  # where only one is allowed
    has_indices: bool = False  # an optional second output, shaped like the first
    lowers: bool = True

    def inputs(self, rank: int, lowered: bool) -> dict[int, Layout]:
        """By slot. Scales, zero points and sampling grids have no layout."""
        layouts = {0: channels_last(rank) if lowered else channels_first(rank)}
        if self.filter is not None:
            layouts[self.filter] = f"O{SPATIAL[rank]}I" if lowered else self.filter_channels + SPATIAL[rank]
        return layouts | dict.fromkeys(self.bias, BIAS)


_GLOBAL_POOLS = ("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
_OPERATORS = {
    **dict.fromkeys((*sorted(POOLS), *_GLOBAL_POOLS, "ConvInteger", "GridSample", "LRN"), Operator()),
    "Conv": Operator(bias=(2,)),
    "ConvTranspose": Operator(bias=(2,), filter_channels="IO"),
    "QLinearConv": Operator(bias=(8,)),
    "MaxPool": Operator(has_indices=True),
    "BatchNormalization": Operator(bias=(1, 2, 3, 4)),
    "InstanceNormalization": Operator(bias=(1, 2)),
    "DepthToSpace": Operator(rank=4),
    "SpaceToDepth": Operator(rank=4),
    # These are not lowered, but imply the layout of their neighbours.
    "DeformConv": Operator(bias=(3,), lowers=False),
    "GroupNormalization": Operator(lowers=False),
    "MaxRoiPool": Operator(rank=4, lowers=False),
    "MaxUnpool": Operator(lowers=False),
    "RoiAlign": Operator(rank=4, lowers=False),
}
OPERATORS = {op: replace(operator, filter=FILTER_SLOT.get(op)) for op, operator in _OPERATORS.items()}


def feature_rank(node: Node, inputs: Sequence[Value | None]) -> int | None:
    """The rank at which a standard operator of the table runs, from its input, filter or kernel."""
    operator = OPERATORS[node.op]
    for slot in (0, operator.filter):
        value = inputs[slot] if slot is not None and slot < len(inputs) else None
        if value is not None and value.rank is not None:
            return value.rank
    kernel = node.attrs.get("kernel_shape")
    return len(kernel) + 2 if isinstance(kernel, tuple) and kernel else operator.rank
