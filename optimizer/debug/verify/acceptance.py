"""Whether the original model runs at pinned sizes. An export for sizes that it rejects can never run."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

from optimizer.analysis.costs import is_heavy
from optimizer.analysis.samples.sampler import NoneAccepted, Sampler
from optimizer.errors import InputError
from optimizer.phrases import input_sizes
from optimizer.run.result import Result
from optimizer.runtimes.onnx_runtime import OnnxRuntime
from optimizer.runtimes.runtime import CannotRun, program_at

_PATIENCE_SECONDS = 60


def require_accepted(
    result: Result, sizes: Mapping[str, Sequence[int]], cancel: threading.Event | None = None
) -> None:
    """Tries the run's pinned sizes, overridden by `sizes`. Refuses only if they fail and others work."""
    graph, model = result.trace.graph, result.trace.at(result.trace.edits)
    if not (pins := {**({} if model.position else graph.pinned), **sizes}) or is_heavy(result.trace):
        return
    original = program_at("the original", model)
    try:
        with OnnxRuntime(cancel, _PATIENCE_SECONDS) as runtime:
            try:
                Sampler(runtime, original, model, pins).first()
            except NoneAccepted as refusal:
                shapes = Sampler(runtime, original, model, {}).first().shapes
                example = input_sizes({name: shapes[name] for name in pins if name in shapes})
                raise InputError(
                    f"the original model does not run at these sizes ({refusal.complaint}); "
                    f"it runs at others, such as {example}"
                ) from None
    except CannotRun:
        return  # as with an operator that onnxruntime lacks, which says nothing of the sizes
