"""Lowers the model to TFLite's built-in operators, for `--target litert`."""

from optimizer.engine.deferring import deferred

PASS = deferred(
    __name__,
    "Lower every operator to a built-in of TFLite, for --target litert.",
    lambda options: options.back_end.file_format == "tflite",
    late=True,
)
