"""Models of one operator: each at several ranks and types, and in the forms that compilers tend to refuse."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper

from optimizer.ir import traits
from optimizer.ir.schemas import is_current

_SIZES = (2, 3, 2, 4, 6, 8)  # a tensor of rank r has the last r
_TYPES = {"float": "float32", "int32": "int32", "int64": "int64", "uint8": "uint8", "bool": "bool"}
_OF_ONE = traits.UNARY - {"Cast", "CastLike", "Clip", "Identity"} | {"Hardmax", "LogSoftmax", "Softmax"}

# x and u are inputs of one shape, c is a mask, and other names are in `_constants`.
_ANY_RANK = """
    Clip(x,zero,two)  Pow(x,two)  PRelu(x,last)  Where(c,x,u)  Cast<to=10>(x)  ArgMax<axis=-1>(x)
    ArgMin<axis=-1>(x)  Concat<axis=-1>(x,u)  Slice(x,i0,i1,back)  Gather<axis=-1>(x,pair)  Reshape(x,back)
    GatherElements(x,places)  GatherND(x,rows)  ScatterElements(x,places,u)  Transpose(x)  Expand(x,doubled)
    Tile(x,twos)  Pad(x,pads)  CumSum(x,axis)  Trilu(x)  MatMul(x,matrix)  LayerNormalization(x,last)
    LpNormalization(x)  Flatten(x)  Unsqueeze(x,i0)  Split<axis=-1,num_outputs=2>(x)  TopK(x,i1)
    Conv(x,filter)  ConvTranspose(x,filter)  GlobalAveragePool(x)  GlobalMaxPool(x)  LRN<size=3>(x)
    BatchNormalization(x,gain,gain,gain,gain)  InstanceNormalization(x,gain,gain)  Resize(x,"",scales)
    MaxPool<kernel_shape=WINDOW>(x)  AveragePool<kernel_shape=WINDOW>(x)  LpPool<kernel_shape=WINDOW>(x)"""
_FORMS = """
    Conv(x,filter,"")  Conv<dilations=[2,2]>(x,filter)  ConvTranspose<dilations=[2,2]>(x,filter)
    MaxPool<kernel_shape=[2,2],dilations=[2,2]>(x)  MaxPool<kernel_shape=[3,3],strides=[2,2],ceil_mode=1>(x)
    AveragePool<kernel_shape=[2,2],dilations=[2,2]>(x)  LpPool<kernel_shape=[2,2],p=3>(x)  LRN<size=2>(x)
    AveragePool<kernel_shape=[3,3],strides=[2,2],ceil_mode=1>(x)  DepthToSpace<blocksize=2>(x)
    SpaceToDepth<blocksize=2>(x)  ArgMax<select_last_index=1>(x)  CumSum<reverse=1>(x,axis)  Sum(x)
    CumSum<exclusive=1>(x,axis)  Mod<fmod=1>(x,u)  Pad<mode="reflect">(x,pads)  Pad<mode="edge">(x,pads)
    Pad<mode="wrap">(x,pads)  Pad(x,pair,"",back)  LayerNormalization<axis=2>(x,plane)  Softmax<axis=1>(x)
    LpNormalization<p=1>(x)  ReduceSum<noop_with_empty_axes=1>(x,back)  ReduceMean(x)  Pow(x,u)  PRelu(x,u)
    Slice(x,back,i0,back,back)  ScatterElements<reduction="add">(x,places,u)  ScatterND(x,rows,u)
    ScatterND<reduction="add">(x,rows,u)  ScatterND<reduction="max">(x,rows,u)  Cast<to=3>(x)  Cast<to=7>(x)
    Cast<to=9>(x)  Cast<to=11>(x)  Resize<mode="linear">(x,"",scales)  Resize<mode="cubic">(x,"",scales)
    Resize<mode="linear",antialias=1>(x,"",scales)  Resize(x,"",channels_last)
    Resize<coordinate_transformation_mode="asymmetric">(x,"",scales)
    Einsum<equation="abcd->abdc">(x)  Einsum<equation="abcd,de->abce">(x,matrix)
    Resize<coordinate_transformation_mode="asymmetric",nearest_mode="floor">(x,"",scales)
    Einsum<equation="abik,abjk->abij">(x,u)  Einsum<equation="aibk,ajbk->abij">(x,u)"""


def _constants(shape: tuple[int, ...], dtype: str) -> dict[str, np.ndarray]:
    rank = len(shape)
    data = {"zero": 0, "two": 2, "last": np.ones(shape[-1]), "plane": np.ones(shape[-2:])}
    data |= {"gain": np.ones(shape[1]), "matrix": np.eye(shape[-1])}
    data["filter"] = np.ones((shape[1], shape[1], *[2] * (rank - 2)))
    whole = {"i0": [0], "i1": [1], "back": [-1], "axis": rank - 1, "pair": [1, 0], "twos": [2] * rank}
    whole |= {"rows": [[1], [0]], "places": np.zeros(shape), "pads": ([0] * (rank - 1) + [1]) * 2}
    whole["doubled"] = [2, *shape]
    scales = {"scales": [1, 1, *[2] * (rank - 2)], "channels_last": [1, *[2] * (rank - 2), 1]}
    groups = ((data, dtype), (whole, "int64"), (scales, "float32"))
    return {name: np.asarray(value, kind) for group, kind in groups for name, value in group.items()}


def _model(call: str, kind: str, rank: int, opset: int) -> onnx.ModelProto:
    """Raises where ONNX does not define the operator for this type or rank."""
    shape = _SIZES[-rank:]
    names = re.findall(r"\w+", call.rpartition("(")[2])
    kinds = {"x": kind, "u": kind, "c": "bool"}
    inputs = ", ".join(f"{kinds[name]}{list(shape)} {name}" for name in kinds if name in names)
    outputs = "y, z" if call.startswith(("Split", "TopK")) else "y"
    body = f"{outputs} = {call.replace('WINDOW', str([2] * (rank - 2)))}"
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    for name, array in _constants(shape, _TYPES[kind]).items():
        if name in names:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def cases(opset: int) -> Iterator[tuple[str, onnx.ModelProto]]:
    """Each with a name such as `Sqrt(x) float 5`, which ends in the rank."""
    calls = [f"{op}(x)" for op in _OF_ONE] + [f"{op}(x,back)" for op in traits.REDUCTIONS]
    calls += [f"{op}(x,u)" for op in traits.BROADCASTING - {"Pow", "Where"}] + _ANY_RANK.split()
    for call in sorted(calls + _FORMS.split()):
        if not is_current(re.split(r"\W", call)[0], opset):
            continue
        plain = "bool" if call.startswith(("And", "Not", "Or", "Xor")) else "float"
        variants = [(plain, rank) for rank in (3, 4, 5)] + [(kind, 4) for kind in _TYPES if kind != plain]
        for kind, rank in variants if call in calls else [(plain, 4)]:
            with suppress(onnx.shape_inference.InferenceError):
                yield f"{call} {kind} {rank}", _model(call, kind, rank, opset)
