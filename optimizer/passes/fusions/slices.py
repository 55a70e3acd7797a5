"""Slices in a row, and Slices side by side."""

from __future__ import annotations

from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim
from optimizer.ir.graph import Node, Scope, Value
from optimizer.ir.operands import Cut, cuts_of
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.passes.fusions.matching import holds_sizes, previous_node
from optimizer.shapes.arguments import TO_THE_END

_LARGEST = 2**63 - 1
Piece = tuple[Node, range]


def piece_of(node: Node) -> tuple[int, range] | None:
    """The axis and positions of a Slice that takes one contiguous range of one axis of a fixed size."""
    cuts, shape = cuts_of(node), node.input(0).shape
    if cuts is None or shape is None or any(cut.step != 1 for cut in cuts.values()):
        return None
    real = [(axis, cut) for axis, cut in cuts.items() if not _takes_all(cut, shape[axis])]
    if len(real) != 1:
        return None
    ((axis, cut),) = real
    size = shape[axis]
    return (axis, range(size)[cut.start : cut.end]) if isinstance(size, int) else None


def _takes_all(cut: Cut, size: Dim | None) -> bool:
    return cut.start == 0 and cut.step == 1 and cut.end >= (size if isinstance(size, int) else TO_THE_END)


@rule("Slice")
def merge_slices(node: Node, rewriter: Rewriter) -> Outcome:
    """Two Slices in a row are one."""
    first = previous_node(node.input(0), "Slice")
    if first is None or holds_sizes(node):
        return None
    cuts, later = cuts_of(first), cuts_of(node)
    if cuts is None or later is None:
        return None
    shape = first.input(0).shape
    for axis, cut in later.items():
        cuts[axis] = _composed(cuts[axis], cut, shape[axis] if shape else None) if axis in cuts else cut
    axes = sorted(cuts)
    starts, ends, steps = map(list, zip(*(cuts[axis] for axis in axes), strict=True))
    operands = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    rewriter.replace(node, add_with(rewriter, "Slice", first.input(0), operands, succeeds=node).output)
    bounds = ", ".join(f"{_spelled(cuts[axis])} of axis {axis}" for axis in axes)
    return f"{first.label} and {node.label} are one Slice, which takes {bounds}."


def _spelled(cut: Cut) -> str:
    end = "" if abs(cut.end) >= TO_THE_END else cut.end
    return f"{cut.start}:{end}" + (f":{cut.step}" if cut.step != 1 else "")


def _composed(first: Cut, second: Cut, size: Dim | None) -> Cut:
    if _takes_all(first, size):
        return second
    if _takes_all(second, None):
        return first
    if first.step < 1 or second.step < 1:
        raise Refusal("both Slices cut the same axis, and one runs backwards")
    if isinstance(size, int):
        taken = range(size)[slice(*first)][slice(*second)]
        return Cut(taken[0], taken[-1] + 1, min(taken.step, size)) if taken else Cut(0, 0, 1)
    if min(*first, *second) < 0:
        raise Refusal("both Slices cut an axis of unknown size, and one counts from its end")
    start, end = (first.start + bound * first.step for bound in (second.start, second.end))
    return Cut(min(start, _LARGEST), min(end, first.end), min(first.step * second.step, _LARGEST))


def split_all(rewriter: Rewriter) -> None:
    """Group the Slices by tensor and axis, in one walk, and try to make a Split of each group."""
    siblings: dict[tuple[Value, Scope, int], list[Piece]] = {}
    for node in rewriter.graph.nodes():
        if node.op == "Slice" and not holds_sizes(node) and (piece := piece_of(node)) and piece[1]:
            siblings.setdefault((node.input(0), node.scope, piece[0]), []).append((node, piece[1]))
    for (source, _, axis), pieces in siblings.items():
        size = (source.shape or ())[axis]
        if tiles := _tiling(pieces, size):
            rewriter.attempt(join_slices_into_split, tiles[0][0], axis, tiles)


def _tiling(pieces: list[Piece], size: Dim) -> list[Piece]:
    """Two or more pieces that cover the axis without gap or overlap, if there are such."""
    leading_to: dict[Dim, Piece] = {}
    for node, taken in sorted(pieces, key=lambda piece: (piece[1].start, piece[0].id)):
        if taken.start == 0 or taken.start in leading_to:
            leading_to[taken.stop] = (node, taken)  # a later start makes for more pieces
    tiles: list[Piece] = []
    while size in leading_to:
        tiles.append(leading_to[size])
        size = tiles[-1][1].start
    return tiles[::-1] if len(tiles) > 1 else []


@rule()
def join_slices_into_split(node: Node, rewriter: Rewriter, axis: int, tiles: list[Piece]) -> Outcome:
    """Slices that partition one axis of a tensor are one Split."""
    source = node.input(0)
    if source.made_by(*DEQUANTIZE):
        return Refusal("each Slice is a quantized operator of its own")
    sizes = [len(taken) for _, taken in tiles]
    split = add_with(rewriter, "Split", source, {"axis": axis, "split": sizes}, outputs=len(sizes))
    for (tile, _), part in zip(tiles, split.outputs, strict=True):
        rewriter.replace(tile, part)
    parts = (
        f"parts of {sizes[0]}" if len(set(sizes)) == 1 else f"{sizes}" if len(sizes) < 9 else "as many parts"
    )
    return f"{len(tiles):,} Slices share out axis {axis} of one tensor, so they are one Split into {parts}."
