"""An ONNX graph optimizer that you can watch."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optimizer.engine.rewriter import Rewriter
    from optimizer.engine.rule import Pass, rule
    from optimizer.errors import InputError, Refusal
    from optimizer.files.loading import Source
    from optimizer.ir.graph import Node, Value
    from optimizer.passes.rules import Match, text_rule
    from optimizer.run.result import Result

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Match",
    "Node",
    "Pass",
    "Refusal",
    "Result",
    "Rewriter",
    "Value",
    "optimize",
    "rule",
    "text_rule",
    "view",
]

# Imported on first use, so that the command line decides when and how numpy and onnx load.
_HOMES = {
    "InputError": "errors",
    "Match": "rules",
    "Node": "graph",
    "Pass": "rule",
    "Refusal": "errors",
    "Result": "result",
    "Rewriter": "rewriter",
    "Value": "graph",
    "rule": "rule",
    "text_rule": "rules",
}


def optimize(model_or_path: Source, **options: Any) -> Result:
    """Optimize an `onnx.ModelProto`, which is not changed, or the model in a file.

    The options are those of the command line, as in `skip_rule=["a"]` or `input_shape={"x": [1, 3]}`.
    Bad input raises `InputError`.
    """
    from optimizer.engine.options import Options
    from optimizer.run import result

    return result.optimize(model_or_path, Options.from_user(**options))


def view(
    model_or_path: Source | None = None, *, port: int | None = None, browser: bool = True, **options: Any
) -> None:
    """Serve the page for a model, or for a sample, until interrupted. The options are those of `optimize`."""
    from optimizer.engine.options import Options
    from optimizer.run.pipeline import chosen_passes

    checked = Options.from_user(**options)
    chosen_passes(checked)  # a mistake in the options should not cost a server and a browser tab

    from viewer.server import serve

    serve(model_or_path, checked, port, browser)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'passlens' has no attribute {name!r}")
    return getattr(import_module(f"optimizer.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
