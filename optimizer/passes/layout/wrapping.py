"""Places Transposes for a compiler that runs some operators channels-last, in standard ONNX throughout.

Such a compiler wraps each of them in two Transposes, and cancels those greedily. Where it would fail to, the
operator gets the inverse Transpose, which the compiler is sure to cancel and no rule moves, and beyond it a
copy of the compiler's own, which the Transpose pass then places like any other.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.tally import operators
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.state import RunState
from optimizer.engine.worklist import apply_rules
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Role, Value, present
from optimizer.ir.operands import cuts_of, integers
from optimizer.ir.permutation import Perm, inverse, is_identity, perm_of, permuted
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.ir.traits import ELEMENTWISE, REDUCTIONS, RESHAPING_OPS
from optimizer.passes.layout.names import SPATIAL, channels_first, channels_last, perm_between
from optimizer.passes.transposes.weights import is_weight

# A greedy compiler pushes its Transposes through these. Behind a Split it can leave some that nothing reads.
_CARRYING = {*ELEMENTWISE, *REDUCTIONS, *QUANTIZE, *DEQUANTIZE, "Concat", "Pad", "Slice", "Tile"}

# The (node key, is an input) whose Transposes were written out. Once each, so that no rule can start a cycle.
_exposed = RunState[set[tuple[int, bool]]](lambda _: set())


@dataclass
class _Stretch:
    """A region between wrapped operators, connected by operators that a Transpose passes through."""

    makers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)
    is_closed: bool = True  # it touches nothing else, so all of the compiler's Transposes meet and cancel


def _is_wrapped(node: Node, rewriter: Rewriter) -> bool:
    target = rewriter.target
    if not target.wraps(node.op) or target.keeps_layout(node):
        return False
    rank = node.input(0).rank
    is_plain = rank in SPATIAL and node.output.rank == rank and not any(v.is_used for v in node.outputs[1:])
    if not is_plain or is_weight(node.input(0)):
        return False
    return not target.refuses(node, rewriter.view) and not target.cannot_size(node, rewriter.graph)


def _carried(node: Node, rank: int | None) -> list[Value] | None:
    """The tensors of an operator that a Transpose of this rank passes through."""
    values = [*(value for value in present(node.inputs) if not is_weight(value)), *node.outputs]
    return values if node.op in _CARRYING and all(value.rank == rank for value in values) else None


def _stretches(wrapped: dict[Node, None]) -> Iterator[_Stretch]:
    seen: set[Value | Node] = set()
    for start in (value for node in wrapped for value in (node.input(0), node.output)):
        stretch, pending = _Stretch(), [start]
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            stretch.is_closed &= not value.is_output
            for node, slot in ((value.producer, None), *value.uses):
                if node is not None and node in wrapped and not slot:
                    (stretch.makers if slot is None else stretch.readers).append(node)
                elif node is None or (node not in seen and (more := _carried(node, value.rank)) is None):
                    stretch.is_closed = False
                elif node not in seen:
                    seen.add(node)
                    pending += more or ()
        yield stretch


def expose_all(rewriter: Rewriter) -> None:
    wrapped = dict.fromkeys(node for node in rewriter.graph.sorted_nodes() if _is_wrapped(node, rewriter))
    done = _exposed(rewriter)
    for stretch in [each for each in _stretches(wrapped) if not each.is_closed]:
        makers = [node for node in stretch.makers if (node.key, False) not in done]
        readers = [node for node in stretch.readers if (node.key, True) not in done]
        done.update([(node.key, False) for node in makers], [(node.key, True) for node in readers])
        if makers or readers:
            rewriter.attempt(expose_target_transposes, (makers + readers)[0], makers, readers)


def _to_channels_last(value: Value) -> Perm:
    assert value.rank is not None
    return perm_between(channels_first(value.rank), channels_last(value.rank))


@rule()
def expose_target_transposes(_: Node, rewriter: Rewriter, makers: list[Node], readers: list[Node]) -> Outcome:
    """The Transposes that the target's compiler would add are written out, so that they can be placed."""
    for node in makers:
        rewriter.anchor, perm = node, _to_channels_last(node.output)
        cancelled = rewriter.add_node("Transpose", [node.output], {"perm": perm})
        cancelled.role = Role.WRAPPING
        rewriter.replace(node.output, rewriter.add("Transpose", cancelled.output, perm=inverse(perm)))
    for node in readers:
        rewriter.anchor, perm = node, _to_channels_last(node.input(0))
        last = rewriter.add("Transpose", node.input(0), perm=perm)
        cancelled = rewriter.add_node("Transpose", [last], {"perm": inverse(perm)})
        cancelled.role = Role.WRAPPING
        rewriter.set_input(node, 0, cancelled.output)
    rewriter.match(*makers, *readers)
    sides = [f"after {operators(makers)}"] * bool(makers) + [f"before {operators(readers)}"] * bool(readers)
    return (
        f"{rewriter.target} transposes {' and '.join(sides)}. Write each such Transpose out, "
        "beside its inverse, which cancels the compiler's own."
    )


def conclude(rewriter: Rewriter) -> None:
    """After placement: merge the exposed Transposes that did not move, and keep others from being split."""
    for node in rewriter.graph.sorted_nodes():
        if node.alive and node.op == "Transpose" and (first := node.input(0).made_by("Transpose")):
            others = [each for each in (first, node) if each.role is not Role.WRAPPING]
            if len(others) < 2 and not any(map(rewriter.target.keeps_layout, others)):
                rewriter.attempt(leave_transpose_to_target, node, first)
    if rewriter.target.layout == "nhwc":
        apply_rules(rewriter, [hold_transpose_before_parts])


@rule()
def leave_transpose_to_target(node: Node, rewriter: Rewriter, first: Node) -> Outcome:
    """A Transpose that stayed beside its operator is removed, since the compiler adds it anyway."""
    if (before := perm_of(first)) is None or (after := perm_of(node)) is None:
        return None
    rewriter.match(first)
    perm, source = permuted(before, after), first.input(0)
    rewriter.replace(node, source if is_identity(perm) else rewriter.add("Transpose", source, perm=perm))
    result = "cancel" if is_identity(perm) else f"merge into {list(perm)}"
    return f"Transposes {list(before)} and {list(after)} {result}, and {rewriter.target} adds what it needs."


@rule("Transpose")
def hold_transpose_before_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """A Reshape keeps a greedy compiler from pushing one Transpose into each of the parts cut from it."""
    shape, cutters = node.output.static_shape, node.output.consumers
    parts = [value for each in cutters for value in each.outputs]
    if not shape or len(shape) < 4 or len(parts) < 2 or not all(map(_cuts_first_axis, cutters)):
        return None
    merged = reshape(rewriter, node.output, (shape[0], shape[1] * shape[2], *shape[3:]))
    for cutter in cutters:
        rewriter.anchor = cutter
        made = rewriter.clone(cutter, [merged, *cutter.inputs[1:]]).outputs
        for old, new in zip(cutter.outputs, made, strict=True):
            view = old.only_consumer
            end = view.output if view and view.op in RESHAPING_OPS and view.scope is cutter.scope else old
            if end.static_shape is None:
                raise Refusal(f"the sizes of {end.name} are not known")
            rewriter.replace(end, reshape(rewriter, new, end.static_shape))
    return (
        f"{rewriter.target} would repeat {node.label} for each of its {len(parts)} parts, but for a Reshape."
    )


def _cuts_first_axis(node: Node) -> bool:
    if node.op == "Split":
        return bool(node.attr("axis") == 0)
    return node.op == "Slice" and list(cuts_of(node) or ()) == [0] and integers(node, "axes", 3) in ([], [0])
