"""An ONNX graph optimizer that you can watch."""
# ruff: noqa: F403, F405

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlens._api import *

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Match",
    "Node",
    "Pass",
    "Refusal",
    "Remark",
    "RemarkKind",
    "Result",
    "Rewriter",
    "Step",
    "Value",
    "compile_model",
    "optimize",
    "rule",
    "text_rule",
    "view",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'passlens' has no attribute {name!r}")
    from passlens import _api  # late, so that the command line decides when and how numpy and onnx load

    return getattr(_api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
