"""`--precision float16`: converts what float16 can hold, by measurement, once all other passes are done."""

from dataclasses import replace

from optimizer.engine.deferring import deferred
from optimizer.engine.options import Options
from optimizer.engine.rule import Fidelity


def is_wanted(options: Options) -> bool:
    """TFLite computes in float32, and its writer halves the weights."""
    return bool(options.precision) and options.back_end.file_format != "tflite"


_DESCRIPTION = "With --precision float16: convert all but what would overflow or lose too much."
PASS = replace(deferred(__name__, _DESCRIPTION, is_wanted, late=True), last=True, fidelity=Fidelity.LOSSY)
