"""How every standard operator acts under a permutation. Teaching a new one is a line here."""

from __future__ import annotations

from optimizer.errors import Refusal
from optimizer.ir.graph import Node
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
from optimizer.passes.transposes.plans import Behaviour, Context, Fixed, Plan, rank_at

# The last opset whose operators were checked against this table.
NEWEST_OPSET = 29
CHANNELS_LAST = {3: "NWC", 4: "NHWC", 5: "NDHWC"}


def _each(names: str, behaviour: Behaviour) -> dict[str, Behaviour]:
    return dict.fromkeys(names.split(), behaviour)


TABLE: dict[str, Behaviour] = {
    **_each(
        """Abs Acos Acosh Asin Asinh Atan Atanh BitCast BitwiseNot Cast CastLike Ceil Celu Clip Cos Cosh
        DynamicQuantizeLinear Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN
        LeakyRelu Log Log1p Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin
        Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""",
        elementwise.Indifferent(),
    ),
    **_each(
        """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal GeGLU Greater GreaterOrEqual Less
        LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum SwiGLU Where Xor""",
        elementwise.Broadcasting(),
    ),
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
    **_each(
        """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare""",
        ranks.Reducing(),
    ),
    "Det": ranks.Det(),
    "Gather": ranks.Gather(),
    "OneHot": ranks.OneHot(),
    **_each("GatherND ScatterND", ranks.IndexedSlices()),
    **_each("Flatten Reshape Squeeze Unsqueeze", Reshaping()),
    "Gemm": products.Gemm(),
    "MatMul": products.MatMul(),
    "MatMulInteger": products.QuantizedMatMul(right=1),
    "QLinearMatMul": products.QuantizedMatMul(right=3),
    **_each("Hardmax LogSoftmax Softmax", normalizations.Softmax()),
    **_each("LayerNormalization RMSNormalization", normalizations.LayerNormalization()),
    **_each(
        "BatchNormalization GlobalAveragePool GlobalMaxPool InstanceNormalization",
        normalizations.PerChannel(),
    ),
    **_each("AveragePool GlobalLpPool GroupNormalization LpPool LRN MaxPool", Spatial()),
    **_each("Conv ConvInteger ConvTranspose", Spatial(filter=1)),
    "QLinearConv": Spatial(filter=3),
    **_each(
        "DeformConv DepthToSpace GridSample MaxRoiPool MaxUnpool RoiAlign SpaceToDepth",
        spatial.ChannelsFirst(),
    ),
    **_each(
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
        Fixed("draws random numbers in the order of its elements"),
    ),
    **_each("If Loop Scan SequenceMap", Fixed("hands it to or from a body")),
    **_each(
        """ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
        SequenceEmpty SequenceErase SequenceInsert SequenceLength SplitToSequence""",
        Fixed("works on a sequence or an optional"),
    ),
    **_each("GRU LSTM RNN", Fixed("needs its own order of time, batch and features")),
    "Einsum": Fixed("would only do the same Transpose out of sight"),
    **_each(
        """AffineGrid Attention BlackmanWindow CausalConvWithState Col2Im Constant DequantizePacked DFT
        GroupedMatMul HammingWindow HannWindow ImageDecoder LinearAttention MelWeightMatrix
        NegativeLogLikelihoodLoss NonMaxSuppression NonZero Range RotaryEmbedding SoftmaxCrossEntropyLoss
        STFT StringNormalizer StringSplit TensorScatter TfIdfVectorizer Unique""",
        Fixed(),
    ),
    # These never get a plan: a region ends at a Transpose, and a reader of sizes follows any layout.
    **_each("Shape Size Transpose", Fixed()),
}


def plan_for(node: Node, port: int, perm: Perm, context: Context) -> Plan:
    """The plan in which the tensor at `port` is permuted. Refuses in words that follow a name."""
    if context.options.keeps_layout(node):
        raise Refusal("is named by --keep-layout")
    if node.domain == "passlens.nhwc":
        raise Refusal(f"needs {CHANNELS_LAST.get(len(perm), 'its channels last')}")
    if node.op not in TABLE or context.opset > NEWEST_OPSET:
        raise Refusal("is an operator whose meaning is unknown")
    try:
        plan = TABLE[node.op].cross(node, port, perm, context)
    except (LookupError, ValueError, TypeError) as error:
        raise Refusal("has attributes that do not fit its inputs") from error
    for each, moved in plan.perms.items():
        if rank_at(node, each) > len(moved) or (each < 0 and rank_at(node, each) < len(moved)):
            raise Refusal("works on tensors whose ranks do not fit")
    return plan
