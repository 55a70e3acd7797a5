"""Gemm and Einsum as a MatMul."""

from __future__ import annotations

import numpy as np

from optimizer.builders.formulas import formula, gathered, known_shape
from optimizer.builders.materialize.reshaping import reshape
from optimizer.builders.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, product
from optimizer.ir.einsum import terms_of
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.schemas import DEQUANTIZE
from optimizer.ir.types import FLOATS
from optimizer.patterns.attention import joint_split


def _arranged(rewriter: Rewriter, value: Value, has: str, wanted: str) -> Value:
    """Transposes the value from one order of axes to another. Each letter names an axis."""
    if has == wanted:
        return value
    perm = [has.index(letter) for letter in wanted]
    if value.const:
        return rewriter.constant(value.const.transposed(perm))
    return rewriter.add("Transpose", value, perm=perm)


@rule("Gemm")
def gemm_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """A Gemm is alpha * MatMul(A, B) + beta * C."""
    add = formula(rewriter)
    if node.input(0).dtype not in FLOATS:
        return None
    if rewriter.opset >= 29 and node.attr("transA") and node.input(0).rank != 2:
        return None  # its definition serves
    factors = ((node.input(0), node.attr("transA")), (node.input(1), node.attr("transB")))
    y = rewriter.add(
        "MatMul", *(_arranged(rewriter, x, "ji" if turned else "ij", "ij") for x, turned in factors)
    )
    y = y if node.attr("alpha") == 1 else add("Mul", y, node.attr("alpha"))
    if (c := node.optional(2)) and node.attr("beta"):
        y = add("Add", y, c if node.attr("beta") == 1 else add("Mul", c, node.attr("beta")))
    rewriter.replace(node, y)
    return "A MatMul makes the product, and the rest follows it."


@rule("Gemm", on_request=True)
def unflatten_joint_projection(node: Node, rewriter: Rewriter) -> Outcome:
    """The Gemm of rows that makes queries, keys and values is a MatMul of the sequences, and an Add."""
    split, bias = joint_split(node, rewriter.view), node.optional(2)
    if split is None or bias is None or bias.shape is None or product(bias.shape[:-1]) != 1:
        return None
    if node.attr("transA") or node.attr("alpha") != 1 or node.attr("beta") != 1:
        return Refusal("it transposes or scales its rows")
    if node.input(1).made_by(*DEQUANTIZE):
        return Refusal("it is quantized, and the Add after it would not be")
    joint, rows = split.input(0), node.input(0)
    sequences = reshape(rewriter, rows, (*known_shape(joint)[:-1], known_shape(rows)[1]))
    weight = _arranged(rewriter, node.input(1), "ji" if node.attr("transB") else "ij", "ij")
    rewriter.replace(joint, rewriter.add("Add", rewriter.add("MatMul", sequences, weight), bias))
    return (
        f"{node.label} becomes a MatMul and an Add: {rewriter.target} can fail on its bias before attention."
    )


@rule("Einsum")
def einsum_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """An Einsum is a MatMul or a Mul for each further operand, between Transposes and Reshapes."""
    operands = present(node.inputs)
    if any(len(known_shape(value)) > 10 for value in operands):
        return Refusal("it has more than ten axes")
    terms, result = terms_of(node, [len(known_shape(value)) for value in operands])
    sizes: dict[str, Dim] = {}
    for term, value in zip(terms, operands, strict=True):
        for letter, size in zip(term, known_shape(value), strict=True):
            if size != 1 and sizes.setdefault(letter, size) != size:
                return Refusal("its operands may be broadcast against each other")
    factors = [_plain(rewriter, *pair, sizes) for pair in zip(operands, terms, strict=True)]
    sizes = dict.fromkeys("".join(terms), 1) | sizes
    y, has = _summed(rewriter, *factors[0], result + "".join(term for _, term in factors[1:]))
    for i, factor in enumerate(factors[1:], 2):
        later = result + "".join(term for _, term in factors[i:])
        other, term = _summed(rewriter, *factor, later + has)
        kept = "".join(each for each in dict.fromkeys(later) if each in has + term)
        y, has = _product(rewriter, [y, other], [has, term], kept, sizes)
    rewriter.replace(node, _arranged(rewriter, y, has, result))
    return f"`{node.attr('equation')}` is written out in plain operators."


@rule("Einsum", on_request=True)
def write_out_einsum(node: Node, rewriter: Rewriter) -> Outcome:
    """Every Einsum is written in plain operators, for a compiler that does so itself only for some."""
    if node in rewriter.legality.refused:
        return None
    outcome = einsum_by_parts.function(node, rewriter)
    if isinstance(outcome, str):
        rewriter.legality.check(rewriter.verdicts())
    return outcome


def _plain(rewriter: Rewriter, value: Value, term: str, sizes: dict[str, Dim]) -> tuple[Value, str]:
    """An operand without the axes along which it is broadcast, and with its diagonals taken."""
    pairs = zip(term, known_shape(value), strict=True)
    kept = [(letter, size) for letter, size in pairs if size == sizes.get(letter, 1)]
    value, term = reshape(rewriter, value, tuple(size for _, size in kept)), "".join(a for a, _ in kept)
    for letter in dict.fromkeys(term):
        if (count := term.count(letter)) > 1:
            if not isinstance(size := sizes.get(letter, 1), int):
                raise Refusal("it takes a diagonal of open length")
            others = term.replace(letter, "")
            perm = sorted(range(len(term)), key=lambda axis: term[axis] == letter)
            value = value if perm == sorted(perm) else rewriter.add("Transpose", value, perm=perm)
            flat = reshape(rewriter, value, (*(sizes.get(each, 1) for each in others), size**count))
            diagonal = np.arange(size) * sum(size**power for power in range(count))
            value, term = gathered(rewriter, flat, len(others), diagonal), others + letter
    return value, term


def _summed(rewriter: Rewriter, value: Value, term: str, needed: str) -> tuple[Value, str]:
    """Over the axes that neither the result nor another operand has."""
    if own := [axis for axis, letter in enumerate(term) if letter not in needed]:
        value = add_with(rewriter, "ReduceSum", value, {"axes": own, "keepdims": 0}).output
    return value, "".join(letter for letter in term if letter in needed)


def _product(
    rewriter: Rewriter, operands: list[Value], terms: list[str], result: str, sizes: dict[str, Dim]
) -> tuple[Value, str]:
    a, b = terms
    batch = "".join(each for each in result if each in a and each in b)
    rows, columns = ("".join(each for each in result if each not in other) for other in (b, a))
    inner = "".join(each for each in a if each not in result)

    def shaped(value: Value, *groups: str) -> Value:
        return reshape(rewriter, value, tuple(product(sizes[each] for each in group) for group in groups))

    left = shaped(_arranged(rewriter, operands[0], a, batch + rows + inner), *batch, rows, inner)
    right = shaped(_arranged(rewriter, operands[1], b, batch + inner + columns), *batch, inner, columns)
    order = batch + rows + columns
    return shaped(rewriter.add("MatMul" if inner else "Mul", left, right), *order), order
