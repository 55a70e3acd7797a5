"""Whether a caller of a model could call our export of it."""

from __future__ import annotations

import onnx

from optimizer.analysis.samples.ports import outputs, required_inputs
from optimizer.debug.verify.pairing import permuted
from optimizer.runtimes.runtime import Io


def clash(first: onnx.ModelProto, second: onnx.ModelProto, io: Io) -> str | None:
    """Why a caller of the first model could not call the second, if there is a reason."""
    ours, theirs = required_inputs(first), required_inputs(second)
    for kind, a, b in (("inputs", ours, theirs), ("outputs", outputs(first), outputs(second))):
        if a.keys() != b.keys():
            one, another = (", ".join(f"`{name}`" for name in ports) or "(none)" for ports in (a, b))
            return f"one has the {kind} {one}, the other {another}"
    for name, port in ours.items():
        other, dims = theirs[name], permuted(port, io).dims
        if port.dtype != other.dtype or (dims is not None and not other.accepts(dims)):
            return f"the input `{name}` is {port} in one and {other} in the other"
    return None
