"""Plans the conversion, tries it, and widens what is kept until it is good. Only then does it make steps."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

from optimizer.engine.deferring import Work
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.state import RunState
from optimizer.errors import Refusal
from optimizer.ir.dims import nominal_bytes
from optimizer.ir.graph import Node, Value, present
from optimizer.passes.precision.conversion import (
    convert,
    convert_to_float16,
    in_steps,
    store,
    store_in_float16,
)
from optimizer.passes.precision.naming import named_nodes
from optimizer.passes.precision.operators import (
    LARGE_WEIGHT,
    SINGLE,
    computes_in_single,
    is_large_weight,
    narrows,
    widens,
)
from optimizer.passes.precision.placement import is_layer, placed
from optimizer.passes.precision.probe import Loss, Probe, probe
from optimizer.passes.precision.risks import ROUNDED, Reason, Risks
from optimizer.passes.precision.search import culprits
from optimizer.phrases import byte_size, counted, listed

Part = Node | Value  # a node to convert, or a weight to store in float16

_ROUNDS = 5
_MOST_TRIALS, _FEWEST_TRIALS = 48, 20  # in one round
_TRIED_BYTES = 2 * 10**9  # of weights and results in one round, which bounds its time without a clock
_NODE_BYTES = 20_000  # the bytes that take about as long to try as one node
_FEWER_CASTS = Reason("fewer Casts", "converting it would take more Casts")
_SKIPPED = Reason("--skip-rule", "the rule is skipped")
_LOSES = Reason("measured loss", "in float16 it loses too much on the inputs")
_FAILS = Reason("measured loss", "in float16 it makes the model fail, or give NaN or infinity")
_UNSOLVED = Reason("measured loss", "no conversion was found that stays within the tolerance")

_outcome: RunState[tuple[Risks, Loss] | None] = RunState(lambda _: None)


def _run(rewriter: Rewriter) -> None:
    named, measuring = named_nodes(rewriter), probe(rewriter)
    assert measuring is not None
    if not any(map(computes_in_single, rewriter.graph.nodes())):
        return _tell(rewriter, "Nothing computes in float32, so there is nothing to convert to float16.")
    try:
        if "Cast" in rewriter.target.avoid_ops:
            raise Refusal("it takes Casts, which are to be avoided")
        risks = Risks(rewriter, measuring.ranges(rewriter.trace.at(len(rewriter.trace.steps))), named)
        for node in risks.slots if rewriter.skips(convert_to_float16) else ():
            risks.keep(node, _SKIPPED)
        _keep_for_target(rewriter, risks)
        parts, loss = _good_plan(rewriter, risks, measuring)
    except Refusal as refusal:
        return _tell(rewriter, f"Nothing is converted to float16, since {refusal.reason}.")
    if rewriter.options.inputs is None:
        advice = "Others can overflow where these did not, so give real --inputs."
        _tell(rewriter, f"Made-up inputs decided what stays in float32. {advice}")
    nodes = dict.fromkeys(part for part in parts if isinstance(part, Node))
    for node in filter(computes_in_single, rewriter.graph.sorted_nodes()):
        if node not in nodes:
            reason = risks.kept.setdefault(node, _FEWER_CASTS)
            rewriter.remark(convert_to_float16.name, f"it stays in float32, since {reason.sentence}", node)
    steps = [rewriter.attempt(convert_to_float16, run[0], run, risks.slots) for run in in_steps(list(nodes))]
    for weight in parts:
        if isinstance(weight, Value):
            steps.append(rewriter.attempt(store_in_float16, weight.consumers[0], weight))
    if not all(steps):  # one was skipped or refused, so this is not the model that was measured
        loss = measuring.loss(rewriter.trace.at(len(rewriter.trace.steps)))
    _outcome.set(rewriter, (risks, loss))


def _plan(rewriter: Rewriter, risks: Risks) -> list[Part]:
    """In the order of computation, so that neighbours in the list are mostly neighbours in the graph."""
    nodes = set(placed(rewriter, risks.slots, risks.kept))
    parts: dict[Part, None] = {}
    for node in rewriter.graph.sorted_nodes():
        if node in nodes:
            parts[node] = None
        elif computes_in_single(node) and not rewriter.skips(store_in_float16):
            weights = filter(is_large_weight, present(node.inputs))
            parts |= dict.fromkeys(each for each in weights if each not in risks.exact and not each.is_output)
    return list(parts)


def _apply(rewriter: Rewriter, risks: Risks, parts: Sequence[Part]) -> None:
    for node in parts:
        if isinstance(node, Node):
            convert(node, rewriter, risks.slots[node])
    for weight in parts:
        if isinstance(weight, Value):
            store(weight, rewriter)


def _keep_for_target(rewriter: Rewriter, risks: Risks) -> None:
    """Known beforehand, since a step that is refused later would leave Casts on both of its sides."""
    for node, slots in risks.slots.items() if rewriter.target.name else ():
        with rewriter.previewing():
            convert(node, rewriter, slots)
            try:
                rewriter.legality.check(rewriter.verdicts())
                continue
            except Refusal as refusal:
                reason = Reason("the target", f"in float16 {refusal.reason}")
        risks.keep(node, reason)


def _good_plan(rewriter: Rewriter, risks: Risks, measuring: Probe) -> tuple[list[Part], Loss]:
    def loss_of(parts: Sequence[Part], case: Hashable = None) -> Loss:
        with rewriter.previewing() as snapshot:
            _apply(rewriter, risks, parts)
            model = snapshot()
        return measuring.loss(model, case)

    def excess_of(parts: Sequence[Part], case: Hashable, chosen: Sequence[int]) -> float:
        return loss_of([parts[index] for index in chosen], case).excess

    weights = max(1, _weight_bytes(rewriter))
    results = [value for node in rewriter.graph.nodes() for value in node.outputs]
    work = weights + sum(_NODE_BYTES + nominal_bytes(value.dtype, value.shape) for value in results)
    trials = min(max(_TRIED_BYTES // work, _FEWEST_TRIALS), _MOST_TRIALS)
    for turn in range(_ROUNDS + 2):
        if not (parts := _plan(rewriter, risks)):
            break
        if (loss := loss_of(parts)).excess <= 1:
            return parts, loss
        if turn < _ROUNDS:
            # To keep all weights is as bad as to keep all nodes.
            sizes = (_bytes_of(part.inputs if isinstance(part, Node) else [part]) for part in parts)
            costs = [1 / len(parts) + size / weights for size in sizes]
            found = culprits(costs, loss.excess, partial(excess_of, parts, loss.case), trials)
            blamed = [parts[index] for index in found]
            reason = _FAILS if math.isinf(loss.excess) else _LOSES
        else:  # the last resort is to halve only the file
            blamed, reason = list(risks.slots), _UNSOLVED
        for part in blamed:
            if isinstance(part, Node):
                risks.keep(part, reason)
            else:
                risks.keep_value(part, reason)
    return [], Loss(0, math.inf)


def _weight_bytes(rewriter: Rewriter) -> int:
    return _bytes_of([value for node in rewriter.graph.nodes() for value in present(node.inputs)])


def _bytes_of(values: Sequence[Value | None]) -> int:
    return sum(value.const.raw_bytes for value in set(values) if value and value.const)


def _tell(rewriter: Rewriter, text: str) -> None:
    rewriter.remark("", text, notice=True)


def _sum_up(rewriter: Rewriter) -> None:
    if (outcome := _outcome(rewriter)) is None:
        return
    (risks, loss), trace, nodes = outcome, rewriter.trace, rewriter.graph.sorted_nodes()
    steps = [step for step in trace.steps if step.pass_name == rewriter.pass_name]
    if steps:
        count = sum(len(step.edited) for step in steps)
        casts = counted(sum(narrows(node) or widens(node) for node in nodes), "Cast")
        before = [value for inputs in trace.at(steps[0].index - 1).nodes.values() for value in inputs]
        weights = f"Weights go from {byte_size(_bytes_of(before))} to {byte_size(_weight_bytes(rewriter))}."
        inputs = "made-up inputs" if rewriter.options.inputs is None else "given inputs"
        quality = f"have an SQNR of {loss.sqnr:.0f} dB" if math.isfinite(loss.sqnr) else "are unchanged"
        converted = f"Converted {counted(count, 'node')} to float16, with {casts}."
        if not count:
            converted = f"Converted no node to float16, and stored {counted(len(steps), 'weight')} in it."
        _tell(rewriter, f"{converted} {weights} In true float16 the outputs {quality} on the {inputs}.")
    else:
        _tell(rewriter, "Nothing is converted to float16.")
    if causes := Counter(risks.kept[node].cause for node in nodes if node in risks.kept):
        shares = listed(f"{count:,} for {cause}" for cause, count in causes.most_common())
        layers = {risks.kept[node].cause for node in nodes if node in risks.kept and is_layer(node)}
        advice = " A wider --tolerance lets more layers go." * bool(layers & {_LOSES.cause, ROUNDED})
        _tell(rewriter, f"Kept {counted(causes.total(), 'node')} in float32, with remarks: {shares}.{advice}")
    if rewriter.target.computes_in == "float16" and "overflow" in causes:
        _tell(
            rewriter, f"{rewriter.target} computes float32 in float16 too, so there those nodes may overflow."
        )
    if any(
        tensor.dtype == SINGLE and tensor.size >= LARGE_WEIGHT for tensor in trace.graph.overridable.values()
    ):
        _tell(
            rewriter,
            "Weights that are also inputs stay in float32; --freeze-initializers lets them be halved.",
        )


WORK = Work([convert_to_float16, store_in_float16], _run, _sum_up)
