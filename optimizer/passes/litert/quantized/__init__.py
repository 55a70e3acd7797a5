"""Keeps a quantized model quantized on its way to TFLite."""

from optimizer.engine.deferring import deferred

PASS = deferred(
    __name__,
    "For --target litert: leave only float operators between quantizers that TFLite can express.",
    lambda options: options.back_end.file_format == "tflite",
    late=True,
)
