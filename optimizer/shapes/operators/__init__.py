"""The output sizes of the common operators, by family."""

from optimizer.shapes.arguments import SIZE_RULES
from optimizer.shapes.operators import contrib, elementwise, indexing, reshapes, windows

__all__ = ["SIZE_RULES", "contrib", "elementwise", "indexing", "reshapes", "windows"]
