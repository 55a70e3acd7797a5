"""The child process that holds LiteRT. It is run by path, and imports nothing of ours but its neighbour."""

from __future__ import annotations

import os
import runpy
import timeit
from collections.abc import Callable
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

_LEAST_SECONDS = 1e-4  # a shorter operator is repeated within one measurement


def allocated(with_xnnpack: bool, threads: int = 1, **arguments: Any) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kind = OpResolverType.AUTO if with_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(num_threads=threads, experimental_op_resolver_type=kind, **arguments)
    interpreter.allocate_tensors()
    return interpreter


def resized_tensors(interpreter: Any, data: bytes) -> list[tuple[str, list[int], list[int]]]:
    """The tensors for which LiteRT's kernels compute another shape than the file states."""
    from ai_edge_litert import schema_py_generated as schema

    graph, found = schema.Model.GetRootAs(data).Subgraphs(0), []
    for each in interpreter.get_tensor_details():
        if each["index"] < graph.TensorsLength():
            tensor = graph.Tensors(each["index"])
            stated = [tensor.Shape(axis) for axis in range(tensor.ShapeLength())]
            if stated != each["shape"].tolist():
                found.append((each["name"], stated, each["shape"].tolist()))
    return found


class Session:
    def __init__(self, path: bytes, _: str, with_xnnpack: bool, threads: int, profiled: bool) -> None:
        self.path, self.with_xnnpack = os.fsdecode(path), with_xnnpack
        self.interpreter = allocated(
            with_xnnpack and not profiled,
            threads or max(1, (os.cpu_count() or 1) // 2),  # room for the browser
            model_path=self.path,
            experimental_preserve_all_tensors=profiled,
        )
        self.inputs = self._named("inputs", self.interpreter.get_input_details())
        self.outputs = self._named("outputs", self.interpreter.get_output_details())

    @cached_property
    def model(self) -> Any:
        from ai_edge_litert import schema_py_generated as schema

        return schema.ModelT.InitFromPackedBuf(Path(self.path).read_bytes())

    def _named(self, side: str, details: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """By their names in the signature, or else by those of the tensors."""
        signatures = list(self.interpreter._get_full_signature_list().values())
        by_index = {each["index"]: each for each in details}
        named = signatures[0][side] if len(signatures) == 1 else {}
        if set(named.values()) != set(by_index):
            return {each["name"]: each for each in details}
        order = list(by_index)
        return {name: by_index[named[name]] for name in sorted(named, key=lambda n: order.index(named[n]))}

    def invoke(self, feeds: dict[str, Any]) -> None:
        for name, port in self.inputs.items():
            self.interpreter.set_tensor(port["index"], feeds[name])
        self.interpreter.invoke()

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        self.interpreter.reset_all_variables()
        self.invoke(feeds)
        return {name: self.interpreter.get_tensor(port["index"]) for name, port in self.outputs.items()}

    def time(self, feeds: dict[str, Any], runs: int) -> float:
        return timeit.timeit(lambda: self.invoke(feeds), number=runs) / runs

    def ports(self, _: object, key: str) -> tuple[list[dict[str, Any]], set[str], bytes]:
        """The type and shape of each port, the types of all tensors, and the metadata of `key`."""
        from ai_edge_litert import schema_py_generated as schema

        model, stored = schema.Model.GetRootAs(Path(self.path).read_bytes()), b""
        for entry in map(model.Metadata, range(model.MetadataLength())):
            if entry.Name() == key.encode():
                stored = bytes(model.Buffers(entry.Buffer()).DataAsNumpy())
        sides = [
            {name: (port["dtype"], tuple(port["shape"].tolist())) for name, port in side.items()}
            for side in (self.inputs, self.outputs)
        ]
        types = {each["dtype"].__name__ for each in self.interpreter.get_tensor_details()}
        return sides, types, stored

    def resized(self, _: object) -> list[tuple[str, list[int], list[int]]]:
        return resized_tensors(self.interpreter, Path(self.path).read_bytes())

    def start(self, _: object) -> None:
        """XNNPACK sets itself up only at the first run. Any other fault may be due to the zeros."""
        import numpy as np

        try:
            self.invoke({name: np.zeros(port["shape"], port["dtype"]) for name, port in self.inputs.items()})
        except RuntimeError as error:
            if "xnnpack" in str(error).lower():
                raise

    def profile(self, feeds: dict[str, Any], runs: int) -> list[tuple[int, str, str, float]]:
        """LiteRT has no profiler for Python, so each operator is timed as a model of its own."""
        self.invoke(feeds)
        graph = self.model.subgraphs[0]
        names = [each["op_name"] for each in self.interpreter._get_ops_details()]
        # XNNPACK unpacks these weights once, and takes their readers only if it sees that they are constant.
        unpacking = {
            operator.outputs[0]: operator
            for name, operator in zip(names, graph.operators, strict=True)
            if self.with_xnnpack and name == "DEQUANTIZE" and graph.tensors[operator.inputs[0]].buffer
        }
        events, known = [], dict[str, list[float]]()
        for place, (name, operator) in enumerate(zip(names, graph.operators, strict=True)):
            if operator.outputs[0] not in unpacking:
                tensors = [graph.tensors[i] for i in (*operator.inputs, *operator.outputs) if i >= 0]
                operands = [(t.type, list(t.shape), self._small_data(t)) for t in tensors]
                kind = repr((name, operands, operator.builtinOptions and vars(operator.builtinOptions)))
                if kind not in known:
                    before = [unpacking[i] for i in dict.fromkeys(operator.inputs) if i in unpacking]
                    known[kind] = self._times([*before, operator], runs)
                events += [(run, f"~{place}~", name, seconds) for run, seconds in enumerate(known[kind])]
        return events

    def _small_data(self, tensor: Any) -> object:
        """An axis or a perm decides on the time, and the values of a weight do not."""
        from ai_edge_litert.schema_py_generated import TensorType

        data = self.model.buffers[tensor.buffer].data
        return bytes(data[:64]) if data is not None and tensor.type == TensorType.INT32 else data is None

    def _times(self, operators: list[Any], runs: int) -> list[float]:
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        whole = self.model.subgraphs[0]
        used = list(dict.fromkeys(i for each in operators for i in (*each.inputs, *each.outputs) if i >= 0))
        made = {i for each in operators for i in each.outputs}
        places = {-1: -1} | {index: place for place, index in enumerate(used)}
        tensors, buffers = [copy(whole.tensors[i]) for i in used], [schema.BufferT()]
        fed = [i for i in used if i not in made and not whole.tensors[i].buffer]
        for tensor in tensors:
            if tensor.buffer:
                buffers.append(self.model.buffers[tensor.buffer])
                tensor.buffer = len(buffers) - 1
        operators = [copy(each) for each in operators]
        for each in operators:
            each.inputs, each.outputs = [places[i] for i in each.inputs], [places[i] for i in each.outputs]
        graph = schema.SubGraphT(tensors, [places[i] for i in fed], operators[-1].outputs, operators)
        builder = flatbuffers.Builder()
        model = schema.ModelT(3, self.model.operatorCodes, [graph], buffers=buffers)
        builder.Finish(model.Pack(builder), b"TFL3")
        alone = allocated(self.with_xnnpack, model_content=bytes(builder.Output()))
        for index in fed:
            if all(whole.tensors[index].shape):
                alone.set_tensor(places[index], self.interpreter.get_tensor(int(index)))
        invoke = alone._interpreter.Invoke  # without the checks in Python, which outlast a small operator
        invoke()
        repeats = 1 + int(_LEAST_SECONDS / max(timeit.timeit(invoke, number=1), 1e-6))
        return [seconds / repeats for seconds in timeit.repeat(invoke, number=repeats, repeat=runs)]


VERBS: dict[str, Callable[..., Any]] = {
    verb.__name__: verb
    for verb in (Session.run, Session.time, Session.profile, Session.ports, Session.resized, Session.start)
}

if __name__ == "__main__":
    serve = runpy.run_path(os.path.join(os.path.dirname(__file__), "worker.py"))["serve"]
    serve("ai_edge_litert.interpreter", Session, VERBS)
