"""Lowers operators to channels-last between Transposes, and merges the Transposes that meet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from contextlib import suppress

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import inverse, perm_of, permuted
from optimizer.passes.layout.functions import DOMAIN, Kernel, function_of, names_taken
from optimizer.passes.layout.names import (
    BIAS,
    SPATIAL,
    Layout,
    conversion_name,
    domain_of,
    perm_between,
    transposed,
)
from optimizer.passes.layout.operators import OPERATORS, feature_rank
from optimizer.shapes.disputes import is_disputed

has_lowered = RunState(lambda _: False)


@rule()
def lower_to_channels_last(node: Node, rewriter: Rewriter, taken: Set[str]) -> Outcome:
    """An operator runs channels-last once its features and its filter are encoded, and its result decoded."""
    kernel = _kernel_for(node, rewriter, taken)
    if kernel is None:
        return None
    if is_disputed(node, rewriter.opset):
        return Refusal("onnxruntime and ONNX's inference disagree on its size")
    operator = OPERATORS[node.op]
    standard, wanted = (operator.inputs(kernel.rank, lowered) for lowered in (False, True))
    slots = [slot for slot in wanted if node.optional(slot) is not None]
    inputs = list(node.inputs)
    for slot in slots:
        inputs[slot] = _convert(rewriter, node.input(slot), standard[slot], wanted[slot])
    lowered = rewriter.add_node(
        kernel.name,
        inputs,
        node.attrs,
        outputs=kernel.outputs,
        domain=DOMAIN,
        function=function_of(kernel, rewriter.opset),
        succeeds=node,
    )
    for old, new in zip(node.outputs, lowered.outputs, strict=False):
        new.dtype = old.dtype or new.dtype
        if old.shape is not None and old.rank == kernel.rank:
            new.shape = permuted(old.shape, perm_between(standard[0], wanted[0]))
        rewriter.replace(old, _convert(rewriter, new, wanted[0], standard[0]))

    conversions = [("encode", standard[slot], wanted[slot]) for slot in slots]
    conversions.append(("decode", wanted[0], standard[0]))
    rewriter.describe(
        conversions=[
            {"kind": kind, "domain": domain_of(source), "from": source, "to": target}
            for kind, source, target in conversions
        ]
    )
    encoded = [conversion_name(standard[slot], wanted[slot]) for slot in slots if slot not in operator.bias]
    bias = " A bias is the same in both layouts." if len(encoded) < len(slots) else ""
    return (
        f"Run {node.label} in {wanted[0]}: encode {' and '.join(encoded)}, "
        f"decode {conversion_name(wanted[0], standard[0])}.{bias}"
    )


def awaits_lowering(rewriter: Rewriter) -> bool:
    options = rewriter.options
    if not options.layout or has_lowered(rewriter) or lower_to_channels_last.name in options.skip_rule:
        return False
    return has_operators_to_lower(rewriter)


def has_operators_to_lower(rewriter: Rewriter) -> bool:
    taken = names_taken(rewriter.graph)
    for node in rewriter.graph.nodes():
        with suppress(Refusal):
            if node.op in OPERATORS and _kernel_for(node, rewriter, taken):
                return True
    return False


def _convert(rewriter: Rewriter, value: Value, source: Layout, target: Layout) -> Value:
    return value if source == target else rewriter.add("Transpose", value, perm=perm_between(source, target))


def _kernel_for(node: Node, rewriter: Rewriter, taken: Set[str]) -> Kernel | None:
    """None where the operator has no layout to change. Raises `Refusal` where it has to keep it."""
    operator = OPERATORS[node.op]
    rank = feature_rank(node, node.inputs)
    if rank is not None and rank < min(SPATIAL):
        return None
    if rewriter.options.keeps_layout(node):
        raise Refusal("--keep-layout keeps it channels-first")
    if not operator.lowers:
        raise Refusal(f"{DOMAIN} has no channels-last {node.op}")
    if not rewriter.has(node.op):
        raise Refusal(f"opset {rewriter.opset} has no {node.op}")
    if rank is None:
        raise Refusal("the rank of its input is unknown; --input-shape may tell it")
    if rank not in SPATIAL:
        raise Refusal(f"it has {rank - 2} spatial dimensions, and channels-last operators have at most 3")
    if node.op == "BatchNormalization":
        if node.attr("training_mode") or any(value.name for value in node.outputs[1:]):
            raise Refusal("it is in training mode, and also computes statistics")
        if not node.attr("spatial", 1):
            raise Refusal("it has spatial=0, so its parameters are not one for each channel")
    indices = operator.has_indices and any(value.is_used for value in node.outputs[1:])
    kernel = Kernel(node.op, rank, 2 if indices else 1)
    if kernel.name in taken:
        raise Refusal(f"the model already defines {DOMAIN}.{kernel.name} as something else")
    return kernel


def converted_inputs(lowered: Iterable[tuple[Node, Kernel]]) -> Iterator[tuple[Node, int, Layout]]:
    """The feature and filter inputs of lowered operators, as (operator, slot, layout)."""
    for node, kernel in lowered:
        for slot, layout in OPERATORS[kernel.op].inputs(kernel.rank, lowered=True).items():
            if layout != BIAS and node.optional(slot) is not None:
                yield node, slot, layout


def merge_all(rewriter: Rewriter, lowered: Iterable[tuple[Node, Kernel]]) -> None:
    for node, slot, layout in converted_inputs(lowered):
        while (encode := node.input(slot).made_by("Transpose")) and encode.input(0).made_by("Transpose"):
            if not rewriter.attempt(merge_conversions, encode, layout):
                break


@rule()
def merge_conversions(encode: Node, rewriter: Rewriter, target: Layout) -> Outcome:
    """Two conversions in a row vanish where they start and end in one layout, and are otherwise one."""
    decode = encode.input(0).made_by("Transpose")
    if decode is None or (first := perm_of(decode)) is None or (second := perm_of(encode)) is None:
        return None
    if not len(first) == len(second) == len(target) or rewriter.options.keeps_layout(decode):
        return None
    middle = transposed(target, inverse(second))
    source = transposed(middle, inverse(first))
    rewriter.match(decode)
    pair = f"{conversion_name(source, middle)} and {conversion_name(middle, target)}"
    if source == target:
        rewriter.replace(encode, decode.input(0))
        return f"The conversions {pair} cancel."
    perm = perm_between(source, target)
    rewriter.replace(encode, rewriter.add("Transpose", decode.input(0), perm=perm))
    return f"The conversions {pair} become {conversion_name(source, target)}, one Transpose {list(perm)}."
