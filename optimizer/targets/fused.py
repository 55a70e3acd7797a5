"""Groups of operators that a back end runs as one, as long as they keep their spelling.

A target lists these by name under `fuses`. Each is looked for in a `SimplifiedView`, and errs on the side of
finding too much: a false match only blocks a rewrite, while a missed one loses the fusion.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from optimizer.ir.graph import Node, present
from optimizer.ir.traits import COMPUTE, PRODUCTS, SIZE_READERS
from optimizer.ir.view import GraphView
from optimizer.patterns import attention as attending
from optimizer.patterns.activations import gated
from optimizer.patterns.matcher import ANY, Op
from optimizer.patterns.neighbours import operands, row_after, varying
from optimizer.patterns.norms import DEVIATION, reduced_axes
from optimizer.targets.registry import fused

_FARTHEST = 16  # operators in a row


def _makers(node: Node, view: GraphView, *ops: str) -> list[Node]:
    return [maker for value in present(view.inputs(node)) if (maker := value.made_by(*ops))]


def _with_weight(nodes: Sequence[Node], view: GraphView) -> list[Node]:
    return [node for node in nodes if len(varying(node, view)) == 1]


def _side_inputs(nodes: Sequence[Node], view: GraphView) -> list[Node]:
    """What computes the masks, scales and positions that these nodes read, back to the inputs or sizes.

    The sizes of an Expand count too: as constants, they can make onnxruntime drop it before it looks.
    """

    def makers(node: Node) -> Iterator[Node]:
        for value in present(view.inputs(node)) if node.op == "Expand" else operands(node, view):
            # onnxruntime tells PyTorch's fused attention by the Sqrt of its scale, constant or not.
            if value.producer and (value.producer.op == "Sqrt" or not view.is_constant(value)):
                yield value.producer

    found = dict.fromkeys(nodes)
    front = list(nodes)
    for _ in range(_FARTHEST):
        readers = (node for node in front if node.op not in COMPUTE and node.op not in SIZE_READERS)
        front = list(dict.fromkeys(each for node in readers for each in makers(node) if each not in found))
        found.update(dict.fromkeys(front))
    return [node for node in found if node not in nodes and node.op not in COMPUTE]


@fused("attention", "Softmax")
def attention(softmax: Node, view: GraphView) -> Sequence[Node]:
    """The two products and the Softmax between them."""
    core = attending.attention(softmax, view)
    return core and [core[0], softmax, core[-1]]


@fused("multi-head attention", "Softmax")
def multi_head_attention(softmax: Node, view: GraphView) -> Sequence[Node]:
    """Attention with its projections, the split into heads, the scale and the mask."""
    core = attending.attention(softmax, view)
    terms = (value for node in core if node.op == "Add" for value in operands(node, view))
    if any((bias.shape or ())[-3:-2] not in ((), (1,)) for bias in filter(view.is_constant, terms)):
        return []  # a stored bias for each head, as in Swin, is no mask
    if not core or not all(heads := attending.heads(core, view)):
        return []
    reshape, add = ["Reshape"], ["Add"]
    joined = row_after(core[0], view, reshape, ["Transpose"], reshape, reshape, PRODUCTS, reshape, add, add)
    inner = [*core, *(node for path in heads for node in path)]
    return [*inner, *_side_inputs(inner, view), *joined]


@fused("rotary embedding", "Neg")
def rotary_embedding(negation: Node, view: GraphView) -> Sequence[Node]:
    """With the Transpose before it, which fixes the layout."""
    row = row_after(negation, view, ["Concat"], ["Mul"], ["Add"])
    found = row and attending.ROTARY_EMBEDDING.match(row[-1].output, view, negated=negation.output)
    nodes = found.nodes if found else ()
    halves = (node for node in nodes if node.op in ("Slice", "Split"))
    return [*nodes, *(head for half in halves for head in _makers(half, view, "Transpose"))]


@fused("embedding", "Gather")
def embedding(lookup: Node, view: GraphView) -> Sequence[Node]:
    """The sum of the rows that tokens, positions and segments pick from their tables."""

    def is_lookup(node: Node) -> bool:
        table, indices = operands(node, view)
        return table.rank == 2 and varying(node, view) == [indices]

    sums = row_after(lookup, view, ["Add"], ["Add"]) if is_lookup(lookup) else []
    lookups = [node for each in sums for node in _makers(each, view, "Gather") if is_lookup(node)]
    return [*sums, *lookups, *_side_inputs(lookups, view)] if len(lookups) > 1 else []


@fused("dense layer", "MatMul", operator="Gemm")
def dense(product: Node, view: GraphView) -> Sequence[Node]:
    """A product with the weight on the right, which a back end packs beforehand."""
    return [product] if varying(product, view) == operands(product, view)[:1] else []


_FLATTENED_GEMM = Op("Reshape", Op("Gemm", Op("Reshape", ANY, ANY)), ANY)


@fused("dense layer", "Gemm")
def flattened_gemm(gemm: Node, view: GraphView) -> Sequence[Node]:
    """A Gemm on the rows of a sequence, between two Reshapes, as GPT-2 has it."""
    last = view.only_reader(gemm.output, "Reshape")
    if not (last and last.output.rank in (3, None) and (found := _FLATTENED_GEMM.match(last.output, view))):
        return []
    inputs = present(view.input(each, 1) for each in (found.nodes[-1], last))
    sizes = [concat for value in inputs if (concat := value.made_by("Concat"))]
    return [*found.nodes, *sizes, *_side_inputs(sizes, view)]


def _normalization(root: Node, view: GraphView, is_centred: bool) -> tuple[Sequence[Node], Sequence[Node]]:
    """Over the last axis: the nodes up to the deviation, and those from there to the gain."""
    found = DEVIATION.match(root.output, view)
    if not found or ("mean" in found.values) != is_centred or view.is_constant(found.values["square"]):
        return [], []
    scaled = row_after(root, view, ["Reciprocal", "Div"])
    if not scaled or -1 not in (reduced_axes(found.node("variance"), view) or [-1]):
        return [], []
    if _with_weight(scaled, view):  # it only inverts
        scaled += row_after(scaled[0], view, ["Mul"])
    return found.nodes, [*scaled, *row_after(scaled[-1], view, ["Cast"], ["Mul"])]


@fused("layer normalization", "Sqrt", "LayerNormalization", operator="LayerNormalization")
def layer_norm(root: Node, view: GraphView) -> Sequence[Node]:
    """(x - mean) / √(variance + ε), with its gain and bias."""
    if root.op == "LayerNormalization":
        return [root]
    deviation, scaled = _normalization(root, view, is_centred=True)
    return scaled and [*deviation, *scaled, *_with_weight(row_after(scaled[-1], view, ["Add"]), view)]


@fused("RMS normalization", "Sqrt", operator="RMSNormalization")
def rms_norm(root: Node, view: GraphView) -> Sequence[Node]:
    """x / √(mean(x²) + ε), with its gain."""
    deviation, scaled = _normalization(root, view, is_centred=False)
    # The division is free to change: back ends that know a product with the reciprocal know a Div too.
    return [*deviation, *_with_weight([node for node in scaled[-1:] if node.op == "Mul"], view)]


@fused("Gelu", "Erf", "Tanh", operator="Gelu")
def gelu(gate: Node, view: GraphView) -> Sequence[Node]:
    """x · (1 + erf(x / √2)) / 2, or its approximation with tanh, whatever the constants."""
    found = next(gated(gate, view), None)
    if found is None or (product := found.tail[0]).op != "Mul":
        return []
    is_scaled = gate.op == "HardSigmoid" or any(node.op in ("Mul", "Div") for node in found.tail[1:])
    factor = [] if is_scaled else _with_weight(row_after(product, view, ["Mul", "Div"]), view)
    return [*found.head, gate, *found.tail, *factor]


@fused("hard swish", "Clip", "HardSigmoid", operator="HardSwish")
def hard_swish(gate: Node, view: GraphView) -> Sequence[Node]:
    """x · clip(x + 3, 0, 6) / 6 differs from a Gelu only in its gate and constants."""
    return gelu(gate, view)
