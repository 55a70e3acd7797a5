"""What a comparison of two models' numbers found, as sentences, JSON and CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optimizer.algorithms import reachable
from optimizer.debug.parting.flow import Point
from optimizer.debug.parting.pairs import Pair
from optimizer.debug.parting.tally import MOST_DECIBELS
from optimizer.debug.verify.precision import FLOAT32
from optimizer.phrases import counted, inert, listed

TOP = 10
_COLUMNS = ("layer", "op", "a", "b", "sqnr_alone", "sqnr", "error", "growth", "cosine", "top1", "note")


@dataclass(frozen=True)
class Parting:
    pairs: list[Pair]
    tensors: int  # those of the second model that could have had a partner
    samples: int
    is_seeded: bool
    is_lossy: bool  # either is quantized or in float16, so that every layer adds some error
    is_second_float: bool  # the quantized one was given first
    lone_outputs: list[str]

    @cached_property
    def first(self) -> Pair | None:
        return next((pair for pair in self.pairs if pair.differs), None)

    @property
    def _rated(self) -> list[Pair]:
        """A label that flips is no layer's loss, unless nothing differs before it."""
        return [pair for pair in self.pairs if pair.gauge.is_float or pair is self.first]

    @cached_property
    def worst(self) -> Pair | None:
        worst = max(self._rated, key=lambda pair: pair.growth, default=None)
        return worst if worst and (self.first or worst.growth > FLOAT32) else None

    @cached_property
    def losers(self) -> list[Pair]:
        """Those that make an error of their own, the largest first. Between float models, only faults."""
        found = (
            pair
            for pair in self._rated
            if pair.own.error > (FLOAT32 if self.is_lossy else pair.tolerance) or pair is self.first
        )
        return sorted(found, key=lambda pair: -pair.own.error)

    @property
    def outputs(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.gauge.is_output]

    @property
    def status(self) -> int:
        if self.first:
            return 1
        is_blank = [pair.gauge.is_rearranged and not pair.gauge.total.count for pair in self.outputs]
        return 2 if is_blank and all(is_blank) else 0

    @property
    def headline(self) -> str:
        if self.status == 2:
            return "Nothing differs, but the outputs hold no finite number; give other --inputs."
        if self.first is None:
            return "The models agree in every paired tensor."
        if not self.outputs:
            return "Some tensors differ, and the models have no output in common."
        if not any(pair.differs for pair in self.outputs):
            return "The outputs agree, but some tensors on the way differ."
        worst = max(self.outputs, key=lambda pair: pair.error)
        figure = worst.gauge.total.mismatch or f"an SQNR of {decibels(worst.sqnr)}"
        return f"The outputs differ: `{worst.a.name}` has {figure}."

    @property
    def method(self) -> str:
        samples = counted(self.samples, "seeded sample" if self.is_seeded else "sample")
        lone = listed((f"`{name}`" for name in self.lone_outputs), 3)
        advice = " Give real --inputs: low precision suits some values and not others."
        return (
            f"{len(self.pairs):,} of the second model's {counted(self.tensors, 'tensor')} were paired, "
            f"and compared on {samples}."
            + (f" Of the outputs, {lone} could not be." if lone else "")
            + advice * (self.is_seeded and self.is_lossy)
        )

    def excluded(self, top: int = TOP) -> list[str]:
        """The nodes of the layers that lose most, by their names in the model to quantize."""
        names: list[str] = []
        keeps_names = 2 * sum(pair.a.shares_a_name(pair.b) for pair in self.pairs) > len(self.pairs)
        for pair in (each for loser in self.losers[:top] for each in _with_readers(loser)):
            plain, quantized = pair.ours or [pair.a], pair.theirs
            if self.is_second_float:
                plain, quantized = quantized, plain
            names += (point.node.name for point in reversed(plain) if point.node)
            # It fuses a Gelu, or splits a Gemm, before it reads the list. Only its result has those names.
            renamed = (point.node.name for point in quantized if point.node and point.ops and keeps_names)
            names += (name.removesuffix("_quant") for name in renamed)
        return list(filter(None, dict.fromkeys(names)))

    def exclude_list(self, top: int = TOP) -> str:
        return json.dumps(self.excluded(top), indent=1) + "\n"

    def nameless(self, top: int = TOP) -> str:
        """A sentence on the layers that the list cannot hold, if there are any."""
        layers = (pair.b if self.is_second_float else pair.layer for pair in self.losers[:top])
        number = sum(point.node is not None and not point.node.name for point in layers)
        advice = "name the nodes of the float model, and quantize that"
        return f"the list leaves out {counted(number, 'layer')} without a name; {advice}" if number else ""

    def lines(self, top: int = TOP) -> list[str]:
        lines = [self.headline]
        if first := self.first:
            lines += [f"The first tensor to differ is `{first.a.name}`, from {titled(first.layer)}."]
            lines += [f"  {how_far(first)}", *(f"  {each}" for each in [_in_the_second(first)] if each)]
        if self.is_lossy and (worst := self.worst) and worst is not first:
            fall = f"from {decibels(worst.sqnr_before)} to {decibels(worst.sqnr)}"
            lines.append(f"The error grows most at {titled(worst.layer)}, {fall}.")
        if self.losers[1:]:
            lines.append("The layers that lose most, with their SQNR when run alone and in the model:")
            lines += (
                f"  {decibels(pair.own.sqnr):>9} {decibels(pair.sqnr):>9}  {titled(pair.layer)}"
                for pair in self.losers[:top]
            )
        outputs = sorted(self.outputs, key=lambda pair: -pair.error)
        lines += (f"The output `{pair.a.name}`: {figures(pair)}." for pair in outputs[:top])
        if outputs[top:]:
            lines.append(f"And {counted(len(outputs) - top, 'more output')}, no worse.")
        return [*lines, self.method]

    def report(self, top: int = TOP) -> dict[str, Any]:
        return {
            "first": self.first and row(self.first),
            "worst": self.worst and row(self.worst),
            "layers": [row(pair) for pair in self.losers[:top]],
            "nodes_to_exclude": self.excluded(top),
            "outputs": [row(pair) for pair in self.outputs],
            "samples": self.samples,
            "tensors": [row(pair) for pair in self.pairs],
        }

    def csv(self) -> str:
        """All pairs, those that lose most first."""
        text = io.StringIO()
        writer = csv.DictWriter(text, _COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for pair in dict.fromkeys([*self.losers, *self.pairs]):
            writer.writerow({key: inert(v) if isinstance(v, str) else v for key, v in row(pair).items()})
        return text.getvalue()


def _with_readers(pair: Pair) -> Iterator[Pair]:
    """A quantizer leaves a tensor in float only if its readers are excluded too."""

    def onward(each: Pair) -> list[Pair]:
        goes_on = pair.loses_by_rounding if each is pair else all(point.only_moves for point in each.theirs)
        return each.readers if goes_on else []

    return reachable([pair], onward)


def row(pair: Pair) -> dict[str, Any]:
    total, layer = pair.gauge.total, pair.layer
    return {
        "a": pair.a.name,
        "b": pair.b.name,
        "error": pair.error,
        "sqnr": pair.sqnr,
        "cosine": total.cosine,
        "growth": pair.growth,
        "sqnr_alone": pair.own.sqnr,
        "tolerance": pair.tolerance,
        "layer": layer.node.name if layer.node else "",
        "op": layer.op_type,
        "weights": pair.weights,
        **({"top1": pair.top1} if pair.gauge.is_output else {}),
        **({"note": total.mismatch} if total.mismatch else {}),
    }


def titled(point: Point) -> str:
    if point.node is None:
        return f"the input `{point.name}`"
    return (
        f"{point.op_type} `{point.node.name}`"
        if point.node.name
        else f"the {point.op_type} of `{point.name}`"
    )


def decibels(sqnr: float) -> str:
    return "exact" if sqnr >= MOST_DECIBELS else "lost" if sqnr <= -MOST_DECIBELS else f"{sqnr:.1f} dB"


def figures(pair: Pair) -> str:
    total = pair.gauge.total
    turned = ", in another shape" * (pair.gauge.is_output and pair.gauge.match.is_turned)
    if total.mismatch or not pair.error:
        return total.mismatch or f"exactly equal{turned}"
    top1 = "" if pair.top1 is None else f", top-1 agrees in {100 * pair.top1:.4g}%"
    return f"SQNR {decibels(pair.sqnr)}, error {pair.error:.2g}, cosine {total.cosine:.4f}{top1}{turned}"


def how_far(pair: Pair) -> str:
    if mismatch := pair.gauge.total.mismatch:
        return f"It has {mismatch}."
    return (
        f"Its error is {pair.error:.2g} ({decibels(pair.sqnr)}), above the tolerance of {pair.tolerance:.2g}."
    )


def _in_the_second(pair: Pair) -> str:
    weights = [] if pair.b.is_quantized else pair.weights  # or scales would crowd them out
    parts = [f"is `{pair.b.name}`"] if pair.b.name != pair.a.name else []
    parts += [f"is computed with {listed((f'`{name}`' for name in weights), 3)}"] if weights else []
    return f"In the second model it {', and '.join(parts)}." if parts else ""
