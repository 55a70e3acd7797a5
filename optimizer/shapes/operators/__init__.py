"""The output sizes of the common operators, by family."""

from optimizer.shapes.operators import contrib, elementwise, indexing, reshapes, windows
from optimizer.shapes.operators.table import SIZE_RULES

__all__ = ["SIZE_RULES", "contrib", "elementwise", "indexing", "reshapes", "windows"]
