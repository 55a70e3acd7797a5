"""TensorFlow's dilated convolution: space to batch, an ordinary Conv, and batch to space.

We walk outwards from the Conv on both sides, and track which factors of the Conv's axes each axis holds.
Factors of the batch that end up innermost in the same spatial axis on both sides are a dilation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optimizer.builders.operands import add_with_axes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, Shape, exact_quotient, nominal, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.operands import cuts_of, widths_of
from optimizer.ir.traits import REARRANGING, RESHAPING_OPS, UNARY
from optimizer.ir.windows import Window
from optimizer.passes.fusions.matching import next_node
from optimizer.passes.fusions.pads import filling_of
from optimizer.shapes.arguments import TO_THE_END

_LONGEST = 16


class _Factor(NamedTuple):
    """`size` positions, `stride` apart, of an axis of the Conv."""

    axis: int
    stride: Dim
    size: Dim


_Axis = tuple[_Factor, ...]  # the coarsest first; none has the size 1


class _Side(NamedTuple):
    """A tensor before or after the Conv, and the nodes between the two."""

    value: Value
    axes: list[_Axis]
    nodes: tuple[Node, ...] = ()


@rule("Conv")
def fuse_dilated_conv(node: Node, rewriter: Rewriter) -> Outcome:
    """Space to batch, a Conv and batch to space are one Conv with dilations."""
    if (
        not node.input(0).made_by(*REARRANGING, "SpaceToDepth")
        or not node.input(0).shape
        or not node.output.shape
    ):
        return None
    rank = len(node.output.shape)
    for before in _outwards(node.input(0), False):
        batch = _batch_factors(before.axes, rank)
        if batch and _places(before.axes, _unbatched(node.input(0), batch)):
            break
    else:
        return None
    wanted_before, wanted_after = (_unbatched(value, batch) for value in (node.input(0), node.output))
    after = next((s for s in _outwards(node.output, True) if _places(s.axes, wanted_after) is not None), None)
    if after is None:
        return Refusal("its input is moved from space to batch, but its result is not just moved back")
    blocks = [nominal(product(factor.size for factor in factors)) for factors in batch[2:]]
    window = Window(node, [1] * (rank - 2))
    if any(block != 1 and stride != 1 for block, stride in zip(blocks, window.strides, strict=True)):
        return Refusal("it has strides between space to batch and batch to space, which no dilation gives")
    if node.attr("auto_pad") not in ("NOTSET", "VALID"):
        return Refusal(f"its auto_pad is {node.attr('auto_pad')}, which does not go with dilations")
    dilations = [block * own for block, own in zip(blocks, window.dilations, strict=True)]
    pads = [block * own for block, own in zip(blocks * 2, window.pads, strict=True)]
    before, pads = _with_pad(before, wanted_before, pads)
    after, pads = _with_crop(after, wanted_after, pads, window.strides)

    rewriter.match(*before.nodes, *after.nodes)
    for each in before.nodes:
        rewriter.honour(each, "mode")
    image = _arranged(rewriter, before.value, before.axes, wanted_before)
    conv = rewriter.clone(node, [image, *node.inputs[1:]], dilations=dilations, pads=pads, auto_pad=None)
    result = conv.output
    for activation in (each for each in after.nodes if each.op in UNARY):
        result = rewriter.clone(activation, [result, *activation.inputs[1:]]).output
    rewriter.replace(after.value, _arranged(rewriter, result, wanted_after, after.axes))
    return f"{node.label} runs between space to batch and batch to space: that is dilations {dilations}."


def _whole_axes(value: Value) -> list[_Axis]:
    return [() if size == 1 else (_Factor(axis, 1, size),) for axis, size in enumerate(value.shape or ())]


def _outwards(value: Value, downwards: bool) -> Iterator[_Side]:
    side: _Side | None = _Side(value, _whole_axes(value))
    while side is not None and len(side.nodes) < _LONGEST:
        yield side
        side = _step(side, downwards)


def _step(side: _Side, downwards: bool) -> _Side | None:
    """One node further from the Conv. Read upwards, a SpaceToDepth is a DepthToSpace."""
    if downwards:
        node = next_node(side.value, *REARRANGING, "DepthToSpace", *UNARY)
    else:
        node = side.value.made_by(*REARRANGING, "SpaceToDepth")
    if node is None:
        return None
    value = node.output if downwards else node.input(0)
    axes: list[_Axis] | None = side.axes
    if node.op == "Transpose":
        perm = node.attr("perm") or range(len(side.axes))[::-1]
        axes = [side.axes[perm[at] if downwards else perm.index(at)] for at in range(len(perm))]
    elif node.op in RESHAPING_OPS:
        axes = None if value.shape is None else _regrouped(side.axes, value.shape)
    elif node.op not in UNARY:
        axes = _depth_to_space(side.axes, node.attr("blocksize"), node.attr("mode", "DCR"))
    elif not all(bound.const for bound in present(node.inputs[1:])):
        return None
    return None if axes is None else _Side(value, axes, (*side.nodes, node))


def _regrouped(axes: Sequence[_Axis], shape: Shape) -> list[_Axis] | None:
    """The axes after a Reshape, unless it cuts across their factors."""
    pending = [factor for axis in axes for factor in axis][::-1]
    result = []
    for size in shape:
        taken: list[_Factor] = []
        while size != 1:
            if not pending or size == 0:
                return None
            factor = pending.pop()
            if (rest := exact_quotient(size, factor.size)) is not None:
                size = rest
            elif (rest := exact_quotient(factor.size, size)) is not None:
                pending.append(factor._replace(size=rest))
                factor, size = _Factor(factor.axis, factor.stride * rest, size), 1
            else:
                return None
            if taken and taken[-1][:2] == (factor.axis, factor.stride * factor.size):
                factor = factor._replace(size=taken.pop().size * factor.size)
            taken.append(factor)
        result.append(tuple(taken))
    return None if pending else result


def _depth_to_space(axes: list[_Axis], block: int, mode: str) -> list[_Axis] | None:
    batch, depth, height, width = axes
    rest = exact_quotient(product(factor.size for factor in depth), block * block)
    if rest is None:
        return None
    parts = _regrouped([depth], (block, block, rest) if mode == "DCR" else (rest, block, block))
    if parts is None:
        return None
    down, across, depth = parts if mode == "DCR" else (*parts[1:], parts[0])
    return [batch, depth, height + down, width + across]


def _batch_factors(axes: list[_Axis], rank: int) -> list[_Axis] | None:
    """For each axis of the Conv, the factors of its batch that lie on it here, if some are spatial."""
    found: list[_Axis] = [()] * rank
    for factors in filter(None, axes):
        found[factors[0].axis] = tuple(factor for factor in factors if factor.axis == 0)
    fine = [factor for factors in found[2:] for factor in factors]
    return found if fine and not found[1] and all(isinstance(each.size, int) for each in fine) else None


def _unbatched(value: Value, batch: list[_Axis]) -> list[_Axis]:
    """The axes of the dilated Conv's input or output, where `value` is that of the plain one."""
    return [batch[0], *(own + fine for own, fine in zip(_whole_axes(value)[1:], batch[1:], strict=True))]


def _places(axes: list[_Axis], wanted: list[_Axis]) -> dict[int, int] | None:
    """Which of the wanted axes each one is, if the two differ only in their order and in axes of size 1."""
    if set(filter(None, axes)) != set(filter(None, wanted)):
        return None
    return {at: wanted.index(axis) for at, axis in enumerate(axes) if axis}


def _arranged(rewriter: Rewriter, value: Value, axes: list[_Axis], wanted: list[_Axis]) -> Value:
    """`value`, which has `axes`, with the wanted ones."""
    axes = list(axes)
    if len(axes) > len(wanted):
        spare = [at for at, axis in enumerate(axes) if not axis][len(wanted) - len(axes) :]
        value = add_with_axes(rewriter, "Squeeze", value, spare)
        axes = [axis for at, axis in enumerate(axes) if at not in spare]
    added = [at for at, axis in enumerate(wanted) if not axis][::-1][: len(wanted) - len(axes)]
    units = (at for at, axis in enumerate(axes) if not axis)
    perm = [axes.index(axis) if axis else next(units) for at, axis in enumerate(wanted) if at not in added]
    if perm != sorted(perm):
        value = rewriter.add("Transpose", value, perm=perm)
    return add_with_axes(rewriter, "Unsqueeze", value, sorted(added)) if added else value


def _past_transposes(side: _Side, downwards: bool) -> _Side:
    while (further := _step(side, downwards)) and further.nodes[-1].op == "Transpose":
        side = further
    return side


def _spatial(side: _Side, wanted: list[_Axis], widths: Sequence[int]) -> list[int] | None:
    """Widths for all axes of a side as the pads of the Conv, if they are for its spatial axes alone."""
    places, count = _places(side.axes, wanted) or {}, len(wanted) - 2
    pads = [0] * (2 * count)
    for at, width in enumerate(widths):
        end, axis = divmod(at, len(side.axes))
        if width < 0 or (width and places.get(axis, 0) < 2):
            return None
        if width:
            pads[end * count + places[axis] - 2] = width
    return pads


def _with_pad(side: _Side, wanted: list[_Axis], pads: list[int]) -> tuple[_Side, list[int]]:
    """Absorb the Pad that fills up the blocks into the Conv's pads, if that is possible."""
    far = _past_transposes(side, False)
    pad = far.value.made_by("Pad")
    if pad is None or pad.attr("mode") != "constant" or filling_of(pad) != 0:
        return side, pads
    widths = widths_of(pad, len(far.axes))
    if widths is None or (extra := _spatial(far, wanted, widths)) is None:
        return side, pads
    return _Side(pad.input(0), far.axes, (*far.nodes, pad)), [a + b for a, b in zip(pads, extra, strict=True)]


def _with_crop(
    side: _Side, wanted: list[_Axis], pads: list[int], strides: Sequence[int]
) -> tuple[_Side, list[int]]:
    """Absorb the Slice that crops the result, if smaller pads of the Conv do the same."""
    far = _past_transposes(side, True)
    crop, shape = next_node(far.value, "Slice"), far.value.shape
    cuts = cuts_of(crop) if crop else None
    if crop is None or cuts is None or shape is None or set(strides) != {1}:
        return side, pads
    widths = [0] * (2 * len(shape))
    for axis, (start, end, step) in cuts.items():
        lost = 0 if end >= TO_THE_END else -end if end < 0 else shape[axis] - end
        if step != 1 or not isinstance(lost, int):
            return side, pads
        widths[axis], widths[axis + len(shape)] = start, max(lost, 0)
    cropped = _spatial(far, wanted, widths)
    if cropped is None or 0 in (crop.output.shape or ()):
        return side, pads
    left = [a - b for a, b in zip(pads, cropped, strict=True)]
    if min(left) < 0:
        return side, pads
    return _Side(crop.output, far.axes, (*far.nodes, crop)), left
