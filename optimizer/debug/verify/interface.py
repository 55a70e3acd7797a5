"""Whether a caller of one model could call another."""

from __future__ import annotations

import onnx

from optimizer.analysis.samples.ports import outputs, required_inputs
from optimizer.runtimes.runtime import Io


def clash(first: onnx.ModelProto, second: onnx.ModelProto, io: Io) -> str | None:
    """Why a caller of the first model could not call the second, if there is a reason."""
    ours, theirs = required_inputs(first), required_inputs(second)
    for kind, a, b in (("inputs", ours, theirs), ("outputs", outputs(first), outputs(second))):
        if a.keys() != b.keys():
            one, another = (", ".join(f"`{name}`" for name in ports) or "(none)" for ports in (a, b))
            return f"one has the {kind} {one}, the other {another}"
    for name, port in ours.items():
        other, dims = theirs[name], port.dims
        if dims is not None and name in io:
            dims = tuple(dims[axis] for axis in io[name])
        if port.dtype != other.dtype:
            return f"the input `{name}` is {port} in one and {other} in the other"
        if dims is not None and not other.accepts(dims):
            hint = "; if its layout was changed, give --io-from" if len(dims) == len(other.dims or ()) else ""
            return f"the input `{name}` is {port} in one and {other} in the other{'' if io else hint}"
    return None
