"""A chain as the page shows it: its nodes, its formula and its matrix."""

from __future__ import annotations

from typing import Any

from optimizer.builders.materialize.chains import LONGEST_WALK, chain_of, sizes_in
from optimizer.engine.rewriter import Rewriter
from optimizer.ir.dims import Monomial, Shape, format_shape, from_terms, terms_of
from optimizer.ir.graph import Value


def present_chain(rewriter: Rewriter, end: Value) -> str:
    """Attach the chain that ends in a value to the step. Returns a clause on what it computes."""
    chain, sizes = chain_of(end), sizes_in(end) or ()
    formula = str(sizes[0]) if end.rank == 0 else format_shape(sizes)
    rewriter.match(*chain)
    rewriter.describe(formula=formula, matrix=_matrix(sizes))
    if len(chain) == 1:
        return f"{chain[0].label} computes {formula}"
    return f"{len(chain) if len(chain) < LONGEST_WALK else 'Hundreds of'} nodes compute {formula}"


def _matrix(sizes: Shape) -> dict[str, Any]:
    """A row per element. What is not linear in the dimensions, such as h/4, is a column of its own."""
    rows = [dict(terms_of(dim)) for dim in sizes]
    columns: list[Monomial] = [*dict.fromkeys(monomial for row in rows for monomial in row if monomial), ()]
    return {
        "columns": [str(from_terms({monomial: 1})) for monomial in columns],
        "rows": [[row.get(monomial, 0) for monomial in columns] for row in rows],
    }
