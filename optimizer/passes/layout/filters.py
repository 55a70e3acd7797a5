"""Converts constant filters once, at optimization time, and leaves their quantization as it is."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from optimizer.algorithms import reachable
from optimizer.builders import growth
from optimizer.engine.guards.element_types import takes
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, inverse, perm_of, permuted
from optimizer.ir.quantizers import permuted_arguments
from optimizer.ir.schemas import DEQUANTIZE, QUANTIZE
from optimizer.passes.layout.functions import DOMAIN, Kernel
from optimizer.passes.layout.lowering import converted_inputs
from optimizer.passes.layout.names import Layout, conversion_name, domain_of, transposed
from optimizer.phrases import listed

_ON_THE_WAY = (*DEQUANTIZE, *QUANTIZE, "Cast", "Identity")
_LONGEST_PATH = 8


def store_all(rewriter: Rewriter, lowered: Iterable[tuple[Node, Kernel]]) -> None:
    """One step for each stored filter, however many operators share it."""
    groups: dict[tuple[Value, Perm, Layout], dict[Node, None]] = {}
    for node, slot, layout in converted_inputs(lowered):
        encode = node.input(slot).made_by("Transpose")
        if domain_of(layout) == "filter" and encode and (perm := perm_of(encode)):
            stored, _ = _path_to(encode.input(0))
            groups.setdefault((stored, perm, layout), {})[encode] = None
    growth.room.forget(rewriter)
    for (stored, perm, layout), encodes in groups.items():
        rewriter.attempt(store_filter, next(iter(encodes)), list(encodes), stored, perm, layout)


@rule()
def store_filter(
    _: Node, rewriter: Rewriter, encodes: Sequence[Node], stored: Value, perm: Perm, target: Layout
) -> Outcome:
    """A constant filter is stored in the layout in which it is used, also behind a Dequantize."""
    if stored in rewriter.graph.overridable:
        return Refusal(
            f"callers may override the filter {stored.name}; --freeze-initializers converts it once"
        )
    if not stored.const:
        return Refusal(f"the filter {stored.name} is no constant, so each run converts it")
    sources, paths = zip(*(_path_to(encode.input(0)) for encode in encodes), strict=True)
    if any(source is not stored for source in sources):
        return None  # an earlier step has stored it for other operators
    between = dict.fromkeys(node for path in paths for node in path)
    other = _other_reader(stored, between, encodes)
    converts_back = other is not None and not growth.spend(rewriter, growth.stored_bytes(stored.const))
    if converts_back and (_is_lowered_filter(stored) or not takes("Transpose", stored.dtype, rewriter.opset)):
        return Refusal(f"{other} needs {stored.name} as it is, and a second copy would grow the file")

    converted = {stored: rewriter.constant(stored.const.transposed(perm), name=stored.name)}
    for encode, path in zip(encodes, paths, strict=True):
        for node in path:
            if node.output not in converted:
                converted[node.output] = _converted_copy(rewriter, node, converted, perm)
        _replace(rewriter, encode.output, converted[encode.input(0)])
    if converts_back:
        rewriter.anchor = None  # in the main graph, where every body can read it
        _replace(rewriter, stored, rewriter.add("Transpose", converted[stored], perm=inverse(perm)))

    behind = f", behind its {listed(dict.fromkeys(node.op for node in between))}" if between else ""
    shared = f", for {len(encodes)} operators" if len(encodes) > 1 else ""
    conversion = conversion_name(transposed(target, inverse(perm)), target)
    back = f" It is too large to store twice, so a Transpose serves {other}." if converts_back else ""
    return f"Convert {stored.name} once{behind}{shared}: {conversion}.{back}"


def _replace(rewriter: Rewriter, old: Value, new: Value) -> None:
    """Replace without moving the name, so that a weight keeps its name and a Transpose does not get it."""
    name = new.name
    rewriter.replace(old, new)
    new.name = name


def _path_to(value: Value) -> tuple[Value, list[Node]]:
    """What a filter is stored as, and the operators that turn that into `value`, first to last."""
    path: list[Node] = []
    while len(path) < _LONGEST_PATH and (node := value.made_by(*_ON_THE_WAY)):
        path.append(node)
        value = node.input(0)
    return value, path[::-1]


def _other_reader(stored: Value, between: Collection[Node], encodes: Sequence[Node]) -> str | None:
    """Names a reader that still needs the filter in its old layout."""
    replaced = {*between, *encodes}
    values = [stored, *(node.output for node in between)]
    readers = (node.label for value in values for node, _ in value.uses if node not in replaced)
    return next(readers, "an output" if any(value.is_output for value in values) else None)


def _is_lowered_filter(stored: Value) -> bool:
    """Whether a channels-last operator reads it as it is stored."""
    readers = reachable(stored.consumers, lambda n: n.output.consumers if n.op in _ON_THE_WAY else ())
    return any(node.domain == DOMAIN for node in readers)


def _converted_copy(rewriter: Rewriter, node: Node, converted: dict[Value, Value], perm: Perm) -> Value:
    """The same Cast, Quantize or Dequantize, of the converted filter."""

    def permute(value: Value) -> Value:
        if not value.const:
            return rewriter.add("Transpose", value, perm=perm)
        if value not in converted:
            converted[value] = rewriter.constant(value.const.transposed(perm), name=value.name)
        return converted[value]

    rewriter.anchor = node  # its users may sit in different bodies
    inputs, attrs = permuted_arguments(node, converted[node.input(0)], perm, permute)
    result = rewriter.clone(node, inputs, **attrs).output
    result.name = node.output.name
    if node.output.shape is not None:
        result.shape = permuted(node.output.shape, perm)
    return result
