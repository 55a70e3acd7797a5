"""The public names, which `passlens` imports from here when the first of them is used."""
# ruff: noqa: F401

from __future__ import annotations

import os
from inspect import Parameter, signature
from typing import TYPE_CHECKING

from optimizer.engine.options import TABLE, Keywords, Options
from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Pass, rule
from optimizer.engine.trace import Remark, RemarkKind, Step
from optimizer.errors import InputError, Refusal
from optimizer.files.loading import Source
from optimizer.ir.graph import Node, Value
from optimizer.passes.rules.binding import Match
from optimizer.passes.rules.sources import text_rule
from optimizer.run import result
from optimizer.run.pipeline import chosen_passes
from optimizer.run.result import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from optimizer.debug.compilers.compilation import Compilation


def optimize(model_or_path: Source, **options: Unpack[Keywords]) -> Result:
    """Optimize an `onnx.ModelProto`, which is not changed, or the model in a file.

    The options are those of the command line, as in `skip_rule=["a"]` or `input_shape={"x": [1, 3]}`.
    Bad input raises `InputError`.
    """
    return result.optimize(model_or_path, Options.from_user(**options))


def compile_model(
    model_or_path: Source,
    *,
    python: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    chip: str | None = None,
    int8: bool = False,
    **options: Unpack[Keywords],
) -> Compilation:
    """Run the compiler of `target` on a model before and after `optimize`, whose options these are.

    `python` is the one that has the compiler. A build that fails or outlasts `time_limit` is a result.
    `chip` replaces the target's own. With `int8`, Rockchip's compiler quantizes the model on `inputs`.
    """
    from optimizer.debug.compilers.compilation import compile_result
    from optimizer.runtimes.compilers import find_compiler

    checked = Options.from_user(**options)
    compiler = find_compiler(checked.target and checked.target.on(chip, int8), python, time_limit)
    return compile_result(result.optimize(model_or_path, checked), compiler)


def view(
    model_or_path: Source | None = None,
    *,
    port: int | None = None,
    browser: bool = True,
    **options: Unpack[Keywords],
) -> None:
    """Serve the page for a model, or for a sample, until interrupted. The options are those of `optimize`.

    In Jupyter it shows the page in the cell, and returns.
    """
    checked = Options.from_user(**options)
    chosen_passes(checked)  # a mistake in the options should not cost a server and a browser tab

    from viewer.serving import notebook, server

    if notebook.is_in_notebook():
        notebook.show(model_or_path, checked, port)
    else:
        server.serve(model_or_path, checked, port, browser)


# `help` and `inspect.signature` list each option by name.
_KEYWORDS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=TABLE[name].default, annotation=hint.__forward_arg__)
    for name, hint in Keywords.__annotations__.items()
]
for _function in (optimize, compile_model, view):
    _own = signature(_function)
    vars(_function)["__signature__"] = _own.replace(parameters=[*_own.parameters.values()][:-1] + _KEYWORDS)
