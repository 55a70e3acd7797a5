"""`--precision float16` for TFLite, which halves the weights and computes in float32."""

from dataclasses import replace

from optimizer.engine.deferring import deferred
from optimizer.engine.rule import Fidelity

_STAGE = deferred(
    __name__,
    "For --target litert with --precision float16: store the weights as float16.",
    lambda options: options.precision and options.back_end.file_format == "tflite",
    late=True,
)
PASS = replace(_STAGE, fidelity=Fidelity.LOSSY)
