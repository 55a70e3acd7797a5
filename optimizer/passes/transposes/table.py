"""How every standard operator acts under a permutation. Later entries overrule earlier ones."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Role
from optimizer.ir.permutation import Perm
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.transposes.behaviours import (
    axes,
    elementwise,
    extents,
    normalizations,
    products,
    ranks,
    spatial,
)
from optimizer.passes.transposes.behaviours.axes import ALL, AxisAttribute, AxisInput
from optimizer.passes.transposes.behaviours.reshapes import Reshaping
from optimizer.passes.transposes.behaviours.spatial import Spatial
from optimizer.passes.transposes.plans import Behaviour, Context, Fixed, NeedsLayout, Plan, rank_at
from optimizer.targets.target import Target

# The last opset whose operators were checked against this table.
NEWEST_OPSET = 29


def _each(names: str, behaviour: Behaviour) -> dict[str, Behaviour]:
    return dict.fromkeys(names.split(), behaviour)


TABLE: dict[str, Behaviour] = {
    # Shape, Size and Transpose never get a plan: a region ends at a Transpose, and sizes follow any layout.
    **dict.fromkeys(traits.KNOWN, Fixed()),
    **dict.fromkeys((*traits.ELEMENTWISE, "GeGLU", "SwiGLU"), elementwise.Broadcasting()),
    **dict.fromkeys((*traits.UNARY, "DynamicQuantizeLinear"), elementwise.Indifferent()),
    "Dropout": elementwise.Dropout(),
    **dict.fromkeys((*QUANTIZE, *DEQUANTIZE), elementwise.Quantizing()),
    **_each("Compress LogCumSumExp LpNormalization Pack Split TopK Unpack", AxisAttribute()),
    **_each("Concat GatherElements Scatter ScatterElements", AxisAttribute(operands=ALL)),
    "MeanVarianceNormalization": AxisAttribute("axes"),
    **_each("CumProd CumSum", AxisInput(index=1)),
    "ReverseSequence": axes.ReverseSequence(),
    "Trilu": axes.Trilu(),
    "EyeLike": axes.EyeLike(),
    "Slice": extents.Slice(),
    "Pad": extents.Pad(),
    **_each("CenterCropPad Tile", extents.PerAxisInput()),
    "ConstantOfShape": extents.ConstantOfShape(),
    "Expand": extents.Expand(),
    **_each("Resize Upsample", extents.Resize()),
    **dict.fromkeys((*traits.REDUCTIONS, "ArgMax", "ArgMin"), ranks.Reducing()),
    "Det": ranks.Det(),
    "Gather": ranks.Gather(),
    "OneHot": ranks.OneHot(),
    **_each("GatherND ScatterND", ranks.IndexedSlices()),
    **dict.fromkeys(traits.RESHAPING_OPS, Reshaping()),
    "Gemm": products.Gemm(),
    "MatMul": products.MatMul(),
    **{op: products.QuantizedMatMul(right=traits.FILTER_SLOT[op]) for op in traits.PRODUCTS - traits.LAYERS},
    **_each("Hardmax LogSoftmax Softmax", normalizations.Softmax()),
    **_each("LayerNormalization RMSNormalization", normalizations.LayerNormalization()),
    **_each("BatchNormalization InstanceNormalization", normalizations.PerChannel()),
    **_each("GlobalAveragePool GlobalMaxPool", normalizations.PerChannel()),
    **dict.fromkeys((*traits.POOLS, "GlobalLpPool", "GroupNormalization", "LRN"), Spatial()),
    **{op: Spatial(filter=traits.FILTER_SLOT[op]) for op in traits.CONVOLUTIONS},
    **_each("DepthToSpace SpaceToDepth", spatial.ChannelsFirst()),
    **_each("DeformConv GridSample MaxRoiPool MaxUnpool RoiAlign", spatial.ChannelsFirst()),
    **dict.fromkeys(traits.RANDOM_OPS, Fixed("draws random numbers in the order of its elements")),
    **dict.fromkeys(traits.CONTROL_FLOW, Fixed("hands it to or from a body")),
    **dict.fromkeys(traits.CONTAINERS, Fixed("works on a sequence or an optional")),
    **dict.fromkeys(traits.RECURRENT, Fixed("needs its own order of time, batch and features")),
    "Einsum": Fixed("would only do the same Transpose out of sight"),
}


def plan_for(node: Node, port: int, perm: Perm, context: Context, *, for_target: bool = True) -> Plan:
    """The plan in which the tensor at `port` is permuted. Refuses in words that follow a name."""
    if node.domain == "passlens.nhwc" or node.role is Role.WRAPPING:
        raise NeedsLayout(len(perm), channels_last=True)
    if (target := context.options.back_end).keeps_layout(node):
        raise Refusal("is named by --keep-layout")
    if for_target:
        _keep_native_axes(node, perm, target)
    if node.op not in TABLE or context.opset > NEWEST_OPSET:
        raise Refusal("is an operator whose meaning is unknown")
    try:
        plan = TABLE[node.op].cross(node, port, perm, context)
    except (LookupError, ValueError, TypeError) as error:
        raise Refusal("has attributes that do not fit its inputs") from error
    for each, moved in plan.perms.items():
        if (rank := rank_at(node, each)) > len(moved) or (each < 0 and rank < len(moved)):
            raise Refusal("works on tensors whose ranks do not fit")
    return plan


def _keep_native_axes(node: Node, perm: Perm, target: Target) -> None:
    if target.wraps(node.op) and perm[:2] != (0, 1):
        raise NeedsLayout(len(perm))
    if node.op in target.last_axis and perm[-1] != len(perm) - 1:
        raise Refusal(f"runs along the last axis on {target.name}")
