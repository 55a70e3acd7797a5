"""An ONNX graph optimizer that you can watch."""

from typing import Any

from optimizer import result
from optimizer.files.loading import Source
from optimizer.options import Options
from optimizer.result import Result


def optimize(model_or_path: Source, **options: Any) -> Result:
    return result.optimize(model_or_path, Options(**options))
