"""How every standard operator acts under a permutation. Later entries overrule earlier ones."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir import traits
from optimizer.ir.graph import Node, Role
from optimizer.ir.permutation import Perm
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.transposes.behaviours import axes, elementwise, extents, normalizations, products, ranks
from optimizer.passes.transposes.behaviours.reshapes import reshaping
from optimizer.passes.transposes.behaviours.spatial import channels_first, spatial_operator
from optimizer.passes.transposes.plans import Behaviour, Context, Fixed, NeedsLayout, Plan, rank_at
from optimizer.targets.litert.builtins import CHANNELS_LAST, builtin_of
from optimizer.targets.target import Target

# The last opset whose operators were checked against this table.
NEWEST_OPSET = 29


def _each(names: str, behaviour: Behaviour) -> dict[str, Behaviour]:
    return dict.fromkeys(names.split(), behaviour)


TABLE: dict[str, Behaviour] = {
    # Shape, Size and Transpose never get a plan: a region ends at a Transpose, and sizes follow any layout.
    **dict.fromkeys(traits.KNOWN, Fixed()),
    **dict.fromkeys((*traits.ELEMENTWISE, "GeGLU", "SwiGLU"), elementwise.broadcasting),
    **dict.fromkeys((*traits.UNARY, "DynamicQuantizeLinear"), elementwise.indifferent),
    "Dropout": elementwise.dropout,
    **dict.fromkeys((*QUANTIZE, *DEQUANTIZE), elementwise.quantizing),
    **_each("Compress LogCumSumExp LpNormalization Pack Split TopK Unpack", axes.axis_attribute),
    "MeanVarianceNormalization": axes.axis_attribute,
    **_each("Concat GatherElements Scatter ScatterElements", axes.axis_of_all_inputs),
    **_each("CumProd CumSum", axes.axis_input),
    "ReverseSequence": axes.reverse_sequence,
    "Trilu": axes.trilu,
    "EyeLike": axes.eye_like,
    "Slice": extents.slicing,
    "Pad": extents.pad,
    **_each("CenterCropPad Tile", extents.per_axis_input),
    "ConstantOfShape": extents.constant_of_shape,
    "Expand": extents.expand,
    **_each("Resize Upsample", extents.resize),
    **dict.fromkeys((*traits.REDUCTIONS, "ArgMax", "ArgMin"), ranks.reducing),
    "Det": ranks.det,
    "Gather": ranks.gather,
    "OneHot": ranks.one_hot,
    **_each("GatherND ScatterND", ranks.indexed_slices),
    **dict.fromkeys(traits.RESHAPING_OPS, reshaping),
    "Gemm": products.gemm,
    "MatMul": products.matmul,
    **dict.fromkeys(traits.PRODUCTS - traits.LAYERS, products.quantized_matmul),
    **_each("Hardmax LogSoftmax Softmax", normalizations.softmax_like),
    **_each("LayerNormalization RMSNormalization", normalizations.layer_norm),
    **_each("BatchNormalization InstanceNormalization", normalizations.per_channel),
    **_each("GlobalAveragePool GlobalMaxPool", normalizations.per_channel),
    **dict.fromkeys((*traits.POOLS, "GlobalLpPool", "GroupNormalization", "LRN"), spatial_operator),
    **dict.fromkeys(traits.CONVOLUTIONS, spatial_operator),
    **_each("DepthToSpace SpaceToDepth", channels_first),
    **_each("DeformConv GridSample MaxRoiPool MaxUnpool RoiAlign", channels_first),
    **dict.fromkeys(traits.RANDOM_OPS, Fixed("draws random numbers in the order of its elements")),
    **dict.fromkeys(traits.CONTROL_FLOW, Fixed("hands it to or from a body")),
    **dict.fromkeys(traits.CONTAINERS, Fixed("works on a sequence or an optional")),
    **dict.fromkeys(traits.RECURRENT, Fixed("needs its own order of time, batch and features")),
    "Einsum": Fixed("would only do the same Transpose out of sight"),
}


def plan_for(node: Node, port: int, perm: Perm, context: Context, *, for_target: bool = True) -> Plan:
    """The plan in which the tensor at `port` is permuted. Refuses in words that follow a name."""
    if node.domain == "passlens.nhwc" or builtin_of(node) in CHANNELS_LAST or node.role is Role.WRAPPING:
        raise NeedsLayout(len(perm), channels_last=True)
    if (target := context.options.back_end).keeps_layout(node):
        raise Refusal("is named by --keep-layout")
    if for_target:
        _keep_native_axes(node, perm, target)
    if node.op not in TABLE or context.opset > NEWEST_OPSET:
        raise Refusal("is an operator whose meaning is unknown")
    try:
        plan = TABLE[node.op](node, port, perm, context)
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
