"""Gemm and Einsum as a MatMul."""

from __future__ import annotations

from optimizer.engine.definitions.stable import formula, known_shape
from optimizer.engine.materialize.reshaping import reshape
from optimizer.engine.operands import add_with
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.errors import Refusal
from optimizer.ir.dims import Dim, product
from optimizer.ir.graph import Node, Value, present
from optimizer.ir.types import FLOATS


def _arranged(rewriter: Rewriter, value: Value, has: str, wanted: str) -> Value:
    """With its axes, each named by a letter, in another order."""
    perm = [has.index(letter) for letter in wanted]
    if has == wanted:
        return value
    return (
        rewriter.constant(value.const.transposed(perm))
        if value.const
        else rewriter.add("Transpose", value, perm=perm)
    )


@rule("Gemm")
def gemm_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """A Gemm is alpha * MatMul(A, B) + beta * C."""
    add = formula(rewriter)
    if node.input(0).dtype not in FLOATS:
        return None
    factors = ((node.input(0), node.attr("transA")), (node.input(1), node.attr("transB")))
    y = rewriter.add(
        "MatMul", *(_arranged(rewriter, x, "ji" if turned else "ij", "ij") for x, turned in factors)
    )
    y = y if node.attr("alpha") == 1 else add("Mul", y, node.attr("alpha"))
    if (c := node.optional(2)) and node.attr("beta"):
        y = add("Add", y, c if node.attr("beta") == 1 else add("Mul", c, node.attr("beta")))
    rewriter.replace(node, y)
    return "A MatMul makes the product, and the rest follows it."


def _terms(node: Node) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result. Digits stand for the ellipsis."""
    left, arrow, result = "".join(node.attr("equation").split()).partition("->")
    terms, widest = [], 0
    for term, value in zip(left.split(","), present(node.inputs), strict=True):
        width = len(known_shape(value)) - len(term) + 3 if "..." in term else 0
        terms.append(term.replace("...", "9876543210"[10 - width :]))
        widest = max(widest, width)
    if not arrow:
        result = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    return terms, result.replace("...", "9876543210"[10 - widest :])


@rule("Einsum")
def einsum_by_parts(node: Node, rewriter: Rewriter) -> Outcome:
    """An Einsum of one or two operands is a MatMul or a Mul, between Transposes and Reshapes."""
    operands = present(node.inputs)
    if len(operands) > 2 or any(len(known_shape(value)) > 10 for value in operands):
        return Refusal("it has more than two operands, or more than ten axes")
    terms, result = _terms(node)
    sizes: dict[str, Dim] = {}
    for i, (term, value) in enumerate(zip(terms, operands, strict=True)):
        if len(set(term)) < len(term):
            return Refusal("it takes a diagonal")
        if any(sizes.setdefault(a, size) != size for a, size in zip(term, known_shape(value), strict=True)):
            return Refusal("its operands may be broadcast against each other")
        if own := [a for a, letter in enumerate(term) if "".join([*terms, result]).count(letter) == 1]:
            operands[i] = add_with(rewriter, "ReduceSum", value, {"axes": own, "keepdims": 0}).output
            terms[i] = "".join(letter for a, letter in enumerate(term) if a not in own)
    y, has = (
        (operands[0], terms[0]) if len(terms) == 1 else _product(rewriter, operands, terms, result, sizes)
    )
    rewriter.replace(node, _arranged(rewriter, y, has, result))
    return f"`{node.attr('equation')}` is written out in plain operators."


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
