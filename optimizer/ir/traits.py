"""What holds of an operator in every opset. Passes, inference and the page ask here, and keep no lists.

An operator without a row, such as one of a newer ONNX, has no trait, and no rule moves anything across it.
"""

from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE

Trait = set[str]  # the operators that have it; only the rows below add any

KNOWN = Trait()  # has a row
UNARY = Trait()  # a function of each element of input 0; any other input is a scalar or gives a type
BROADCASTING = Trait()  # a function of one element of each input, and any input may be the smaller one
COMMUTATIVE = Trait()
VARIADIC = Trait()  # of any number of operands, whose order can show in the last digit or the sign of 0
RESHAPING_OPS = Trait()  # keeps the elements of input 0, in their order
MOVING = Trait()  # only moves data: each element of the result is one of input 0
SELECTING = Trait()  # each element of the result is one of an operand, or a filling
INDEXING = Trait()  # input 1 holds positions in input 0
IGNORING_VALUES = Trait()  # the result does not depend on the elements of the input
REDUCTIONS = Trait()  # over `axes`, with `keepdims`
POOLS = Trait()  # over a window, which `ceil_mode` may round
WINDOWED = Trait()  # has strides and pads
CONVOLUTIONS = Trait()  # input 0 with a filter
PRODUCTS = Trait()  # of two matrices
LAYERS = Trait()  # mixes floats by the weights at input 1
QLINEAR = Trait()  # a scale and a zero point follow each operand
CONTROL_FLOW, RANDOM_OPS, RECURRENT, SIZE_READERS = Trait(), Trait(), Trait(), Trait()
CONTAINERS = Trait()  # takes or gives a sequence or an optional
STEPPING = Trait()  # jumps, so that the last digit of the input can make a whole step
STEEP = Trait()  # has a pole or an end to its domain, or an error that grows with the argument
BOUNDED = Trait()  # never gives an infinity
EVEN_AT_ZERO = Trait()  # gives the same for -0 as for 0
COMPUTE, ACTIVATION, STATISTICS, MOVEMENT = Trait(), Trait(), Trait(), Trait()  # the colours on the page


def _row(ops: str, *traits: Trait) -> None:
    assert KNOWN.isdisjoint(ops.split()), f"one of {ops} has two rows"
    for trait in (KNOWN, *traits):
        trait.update(ops.split())


_row("Celu Elu Gelu HardSwish LeakyRelu Mish Selu Swish", UNARY, ACTIVATION)
_row("Softplus", UNARY, ACTIVATION, EVEN_AT_ZERO)
_row("Erf Softsign Tanh", UNARY, ACTIVATION, BOUNDED)
_row("HardSigmoid Sigmoid", UNARY, ACTIVATION, BOUNDED, EVEN_AT_ZERO)
_row("Clip Relu", UNARY, ACTIVATION, SELECTING)
_row("Shrink ThresholdedRelu", UNARY, ACTIVATION, STEPPING)
_row("Asinh Atan BitCast BitwiseNot IsInf IsNaN Neg Not RegexFullMatch", UNARY)
_row("Abs", UNARY, EVEN_AT_ZERO)
_row("Ceil Floor Round Sign", UNARY, STEPPING)
_row("Acos Acosh Asin Cos Sin Sqrt Tan", UNARY, STEEP)
_row("Atanh Log Log1p", UNARY, STEEP)
_row("Expm1 Reciprocal Sinh", UNARY)
_row("Cosh Exp", UNARY, EVEN_AT_ZERO)
_row("Cast CastLike", UNARY, SELECTING)
_row("Identity", UNARY, MOVING)
_row("Add And BitwiseAnd BitwiseOr BitwiseXor Mul Or Xor", BROADCASTING, COMMUTATIVE)
_row("Mean Sum", BROADCASTING, COMMUTATIVE, VARIADIC)
_row("Max Min", BROADCASTING, COMMUTATIVE, VARIADIC, SELECTING)
_row("Equal", BROADCASTING, COMMUTATIVE, STEPPING)
_row("Greater GreaterOrEqual Less LessOrEqual Mod", BROADCASTING, STEPPING)
_row("Div Pow", BROADCASTING)
_row("BitShift StringConcat Sub", BROADCASTING)
_row("Where", BROADCASTING, SELECTING)
_row("GeGLU PRelu SwiGLU", ACTIVATION)
_row("Softmax", ACTIVATION, BOUNDED)
_row("LogSoftmax", ACTIVATION)
_row("Flatten Reshape Squeeze Unsqueeze", RESHAPING_OPS, MOVING, MOVEMENT)
_row("Compress DepthToSpace Expand ReverseSequence Slice SpaceToDepth Split Tile Transpose", MOVING, MOVEMENT)
_row("Gather GatherElements GatherND", MOVING, INDEXING, MOVEMENT)
_row("Scatter ScatterElements ScatterND", SELECTING, INDEXING, MOVEMENT)
_row("CenterCropPad Concat Pad Resize TensorScatter Upsample", SELECTING, MOVEMENT)
_row("Dropout TopK Trilu", SELECTING)
_row("Shape Size", SIZE_READERS, IGNORING_VALUES)
_row("EyeLike", IGNORING_VALUES)
_row("RandomNormalLike RandomUniformLike", RANDOM_OPS, IGNORING_VALUES)
_row("Multinomial RandomNormal RandomUniform", RANDOM_OPS)
_row("Bernoulli", RANDOM_OPS, STEPPING)
_row("ReduceL1 ReduceL2 ReduceMean ReduceSum ReduceSumSquare", REDUCTIONS, STATISTICS)
_row("ReduceMax ReduceMin", REDUCTIONS, STATISTICS, SELECTING)
_row("ReduceLogSumExp ReduceProd", REDUCTIONS, STATISTICS)
_row("ReduceLogSum", REDUCTIONS, STATISTICS, STEEP)
_row("ArgMax ArgMin", STATISTICS, STEPPING)
_row("AveragePool LpPool", POOLS, WINDOWED, STATISTICS)
_row("MaxPool", POOLS, WINDOWED, STATISTICS, SELECTING)
_row("MaxUnpool", WINDOWED, SELECTING)
_row("GlobalMaxPool", STATISTICS, SELECTING)
_row("BatchNormalization GroupNormalization InstanceNormalization LayerNormalization LRN", STATISTICS)
_row("GlobalAveragePool GlobalLpPool LpNormalization MaxRoiPool", STATISTICS)
_row("MeanVarianceNormalization RMSNormalization", STATISTICS)
_row("Conv ConvTranspose", CONVOLUTIONS, WINDOWED, LAYERS, COMPUTE)
_row("ConvInteger DeformConv", CONVOLUTIONS, WINDOWED, COMPUTE)
_row("QLinearConv", CONVOLUTIONS, WINDOWED, QLINEAR, COMPUTE)
_row("Gemm MatMul", PRODUCTS, LAYERS, COMPUTE)
_row("MatMulInteger", PRODUCTS, COMPUTE)
_row("QLinearMatMul", PRODUCTS, QLINEAR, COMPUTE)
_row("GRU LSTM RNN", RECURRENT, LAYERS, COMPUTE)
_row("Attention CausalConvWithState Einsum GroupedMatMul LinearAttention", COMPUTE)
_row("If Loop Scan SequenceMap", CONTROL_FLOW, SELECTING)
_row("ConcatFromSequence Optional OptionalGetElement SplitToSequence", CONTAINERS, SELECTING)
_row("SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert", CONTAINERS, SELECTING)
_row("OptionalHasElement SequenceLength", CONTAINERS, IGNORING_VALUES)
_row("DynamicQuantizeLinear Hardmax NonMaxSuppression NonZero OneHot Range Unique", STEPPING)
_row(" ".join(QUANTIZE), STEPPING)
_row(" ".join(DEQUANTIZE))
_row("CumProd LogCumSumExp")
_row("""AffineGrid BlackmanWindow Col2Im Constant ConstantOfShape CumSum DequantizePacked Det DFT GridSample
    HammingWindow HannWindow ImageDecoder MelWeightMatrix NegativeLogLikelihoodLoss Pack RoiAlign STFT Unpack
    RotaryEmbedding SoftmaxCrossEntropyLoss StringNormalizer StringSplit TfIdfVectorizer""")

SELECTING.update(MOVING)
ELEMENTWISE = UNARY | BROADCASTING | {"PRelu"}  # of whose operands only the slope may be the smaller one
REARRANGING = RESHAPING_OPS | {"Transpose"}  # keeps each element once
FILTER_SLOT = {op: 3 if op in QLINEAR else 1 for op in CONVOLUTIONS | PRODUCTS}
FAMILIES = {"compute": COMPUTE, "activation": ACTIVATION, "statistics": STATISTICS, "movement": MOVEMENT}
