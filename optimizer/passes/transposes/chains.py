"""A chain of Reshapes and Transposes is one reordering of elements, so it needs one Transpose at most."""

from __future__ import annotations

from optimizer.builders.tally import operators
from optimizer.engine.options import Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Shape
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import inverse, perm_of, permuted
from optimizer.ir.traits import REARRANGING, RESHAPING_OPS, SIZE_READERS
from optimizer.passes.transposes.factors import Shuffle
from optimizer.passes.transposes.rearranging import rearrange, transpose

_LONGEST = 24


def shuffle_of(node: Node) -> Shuffle | None:
    shape, perm = node.input(0).shape, perm_of(node)
    return None if shape is None or perm is None or 0 in shape else Shuffle.of(shape, perm)


def is_shared(value: Value) -> bool:
    """Whether its elements have more than one reader."""
    readers = (node for node, _ in value.uses if node.op not in SIZE_READERS)
    return value.is_output or (next(readers, None) is not None and next(readers, None) is not None)


def transpose_above(value: Value, options: Options) -> list[Node]:
    """The Reshapes and then the Transpose that make a value for its one reader. Else none."""
    chain: list[Node] = []
    while (node := value.made_by(*REARRANGING)) and not is_shared(value) and len(chain) < _LONGEST:
        if options.keeps_layout(node):
            break
        chain.append(node)
        if node.op == "Transpose":
            return chain
        value = node.input(0)
    return []


def write_shuffle(rewriter: Rewriter, source: Value, shuffle: Shuffle, shape: Shape) -> Value:
    """One Transpose, with as few Reshapes around it as its factors allow."""
    assert source.shape is not None
    limit = rewriter.rank_limit
    if not shuffle.moves_data:
        return rearrange(rewriter, source, shape)
    if len(source.shape) <= limit and (perm := shuffle.on_input(source.shape)) is not None:
        return rearrange(rewriter, transpose(rewriter, source, perm), shape)
    if len(shape) <= limit and (perm := shuffle.on_output(shape)) is not None:
        return transpose(rewriter, rearrange(rewriter, source, permuted(shape, inverse(perm))), perm)
    atoms = rearrange(rewriter, source, shuffle.atoms)
    return rearrange(rewriter, transpose(rewriter, atoms, shuffle.perm), shape)


@rule("Transpose")
def merge_across_reshapes(node: Node, rewriter: Rewriter) -> Outcome:
    """Transposes with only Reshapes between them are one, or none, where their sizes share factors."""
    shuffle, shape = shuffle_of(node), node.output.shape
    chain, best, refusal = [node], None, None
    shared = False
    while shuffle is not None and shape is not None and len(chain) < _LONGEST:
        value = chain[-1].input(0)
        earlier = value.made_by(*REARRANGING)
        if earlier is None or rewriter.options.keeps_layout(earlier) or rewriter.options.keeps_layout(node):
            break
        chain.append(earlier)
        shared = shared or is_shared(value)
        if earlier.op != "Transpose":
            continue
        shuffle = first.then(shuffle) if (first := shuffle_of(earlier)) else None
        if shuffle is None:
            refusal = Refusal(
                f"the Reshape between it and {earlier.label} cuts across the axes that they move"
            )
        elif len(shuffle.perm) > rewriter.rank_limit:
            refusal = Refusal(f"one Transpose for it and {earlier.label} would need rank {len(shuffle.perm)}")
        elif not (shared and shuffle.moves_data) and any(each.op in RESHAPING_OPS for each in chain):
            best = (list(chain), shuffle)
    if best is None or shape is None:
        return refusal
    chain, shuffle = best
    rewriter.match(*chain)
    rewriter.replace(node, write_shuffle(rewriter, chain[-1].input(0), shuffle, shape))
    result = (
        "one Transpose does the same" if shuffle.moves_data else "no element moves, so no Transpose is needed"
    )
    return f"The chain of {operators(chain)} is one order of elements: {result}."
