"""Makes the nodes of quantized built-ins. The function of each is the float one between quantizers."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import onnx

from optimizer.engine.rewriter import Rewriter
from optimizer.ir.graph import Node, Value
from optimizer.targets.litert.builtins import DOMAIN
from optimizer.targets.litert.quantization import Quantization


class Quantized(NamedTuple):
    """Integers, and what they stand for."""

    value: Value
    quantization: Quantization


class Result(NamedTuple):
    dtype: int
    quantization: Quantization


def emit_quantized(
    rewriter: Rewriter, like: Node, operands: Mapping[int, Quantized | None], result: Result
) -> list[Value]:
    """The float built-in `like`, with integers in these slots and as each of its results."""
    assert like.function is not None
    inputs = [*like.inputs, *[None] * (max(operands) + 1 - len(like.inputs))]
    for slot, operand in operands.items():
        inputs[slot] = operand.value if operand else None
    given = {slot: operand for slot, operand in operands.items() if operand}
    return _emit(rewriter, like.op_type, like.function, like, inputs, given, result)


def emit_conversion(rewriter: Rewriter, like: Node, x: Value | Quantized, result: Result | None) -> Value:
    """A QUANTIZE, of floats or of other integers, or without `result` a DEQUANTIZE."""
    name, value = "QUANTIZE" if result else "DEQUANTIZE", x.value if isinstance(x, Quantized) else x
    given = {0: x} if isinstance(x, Quantized) else {}
    return _emit(rewriter, name, _conversion(name, rewriter.opset), like, [value], given, result)[0]


@lru_cache(maxsize=16)
def _conversion(name: str, opset: int) -> onnx.FunctionProto:
    header = f'<domain: "{DOMAIN}", opset_import: ["": {opset}]>'
    return onnx.parser.parse_function(f"{header} {name} (x) => (y) {{ y = Cast<to=1>(x) }}")


def _emit(
    rewriter: Rewriter,
    name: str,
    function: onnx.FunctionProto,
    like: Node | None,
    inputs: Sequence[Value | None],
    given: Mapping[int, Quantized],
    result: Result | None,
) -> list[Value]:
    attrs = dict(like.attrs) if like and like.function is function else {}
    ports = [("input", slot, each.value.dtype, each.quantization) for slot, each in sorted(given.items())]
    ports += [("output", slot, *result) for slot in range(len(function.output))] if result else []
    for side, slot, _, quantization in ports:
        attrs |= quantization.attributes(f"{side}{slot}")
    kinds = tuple((side, slot, dtype, each.is_per_tensor) for side, slot, dtype, each in ports)
    wrapped = _between_quantizers(function.SerializeToString(), kinds) if kinds else function
    count = len(function.output)
    node = rewriter.add_node(
        name, inputs, attrs, outputs=count, domain=DOMAIN, function=wrapped, succeeds=like
    )
    return node.outputs


def emit_widening(rewriter: Rewriter, halves: Value) -> Value:
    """The DEQUANTIZE of a weight that is stored as float16."""
    function = _conversion("DEQUANTIZE", rewriter.opset)
    return _emit(rewriter, "DEQUANTIZE", function, None, [halves], {}, None)[0]


@lru_cache(maxsize=1024)
def _between_quantizers(
    serialized: bytes, ports: tuple[tuple[str, int, int, bool], ...]
) -> onnx.FunctionProto:
    """`ports` has the side, slot and type of each quantized tensor, and whether it has one scale."""
    function = onnx.FunctionProto.FromString(serialized)
    function.name += f"_quantized_{zlib.crc32(repr(ports).encode()):08x}"
    nodes = list(function.node)
    for side, slot, dtype, has_one_scale in ports:
        port, names = f"{side}{slot}", getattr(function, side)
        real, names[slot] = names[slot], port
        parameters = f"{port}_s, {port}_z"
        scale, zero = ("value_float: float", "value_int: int") if has_one_scale else ["value: tensor"] * 2
        axis = "" if has_one_scale else f"<axis: int = @{port}_axis>"
        lines = [
            f"{port}_s = Constant<{scale} = @{port}_scale>()",
            f"{port}_wide = Constant<{zero} = @{port}_zero_point>()",
            f"{port}_z = Cast<to={dtype}>({port}_wide)",
            f"{real} = DequantizeLinear{axis}({port}, {parameters})"
            if side == "input"
            else f"{port} = QuantizeLinear({real}, {parameters})",
        ]
        more = list(map(onnx.parser.parse_node, lines))
        nodes = more + nodes if side == "input" else nodes + more
        function.attribute.extend([f"{port}_scale", f"{port}_zero_point", *[f"{port}_axis"] * bool(axis)])
    wrapped = onnx.FunctionProto()
    wrapped.CopyFrom(function)
    del wrapped.node[:]
    wrapped.node.extend(nodes)
    return wrapped
