"""The versions that a model states once its opset has changed."""

from __future__ import annotations

from collections.abc import Iterable

import onnx
from onnx import helper

# The last element type of each IR version that brought some.
_LAST_TYPE = {4: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


def state_opset(model: onnx.ModelProto, opset: int, dtypes: Iterable[int]) -> None:
    """Also sets the oldest IR version that fits, since a user who picks an opset may have an old reader."""
    set_opset(model, opset)
    loaded, newest_type = model.ir_version, max(dtypes, default=0)
    needed = [
        helper.find_min_ir_version_for(list(model.opset_import), ignore_unknown=True),
        next((version for version, last in _LAST_TYPE.items() if newest_type <= last), loaded),
        *(10 if each.overload else 9 if each.attribute_proto else 8 for each in model.functions),
        7 if model.training_info else 0,
        11 if model.configuration else 0,
    ]
    model.ir_version = max(needed)


def set_opset(importer: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in importer.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = opset
