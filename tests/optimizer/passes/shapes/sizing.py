"""Runs the shapes pass, and holds inferred sizes to those that onnxruntime finds."""

import numpy as np
import onnx
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from optimizer.engine.options import Options
from optimizer.files.loading import load
from optimizer.ir.dims import Dim, Symbol, as_factor, evaluate, format_shape, symbols_of
from optimizer.shapes.inference import infer_graph
from tests.harness import optimized, parse, run

RUNTIME_ERRORS = (Fail, InvalidArgument, RuntimeException)


def fused(text, **options):
    return optimized(text, **{"passes": ["cleanup", "shapes"], "every_step": True} | options)


def operand(result, op, slot=1):
    """The constant that the first such node reads."""
    node = next(node for node in result.trace.graph.sorted_nodes() if node.op == op)
    return node.inputs[slot].numpy().tolist()


def inferred(model, opset=18, weights=None, **options):
    model = parse(model, opset, weights) if isinstance(model, str) else model
    graph = load(model, Options(**options))
    infer_graph(graph, options.get("input_shape"), options.get("trust_dim_names", False))
    return graph


def shape_text(graph, name):
    return format_shape(next(v for node in graph.nodes() for v in node.outputs if v.name == name).shape)


def assert_true_to_runtime(model, graph, feeds):
    """Every type, size and element that is claimed for a value of the main graph. Returns their number."""
    values = [v for node in graph.sorted_nodes() if node.scope is graph.main for v in node.outputs if v.name]
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    probe.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    arrays = [feeds[value.name] for value in graph.main.inputs] + run(probe, feeds)
    sizes, checked = {}, 0
    for value, array in zip(graph.main.inputs + values, arrays, strict=True):
        if value.shape is None:
            continue
        assert value.dtype == helper.np_dtype_to_tensor_dtype(array.dtype), value
        claims = list(zip(value.shape, array.shape, strict=True))
        if value.content is not None:
            claims += zip(value.content.flat, np.ravel(array), strict=True)
        for dim, real in claims:
            if isinstance(dim, Dim) and isinstance(symbol := as_factor(dim), Symbol):
                assert sizes.setdefault(symbol, int(real)) >= symbol.least
            if isinstance(dim, Dim) and all(symbol in sizes for symbol in symbols_of(dim)):
                assert evaluate(dim, sizes.get) == real, f"{value.name}: {dim} at {array.shape}"
                checked += 1
    return checked
