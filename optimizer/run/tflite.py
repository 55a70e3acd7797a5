"""Saves a run as a TFLite file: refuses what cannot be one, and writes only what LiteRT has loaded."""

from __future__ import annotations

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from optimizer import limits
from optimizer.engine.options import Options
from optimizer.engine.trace import Snapshot, Trace
from optimizer.errors import InputError
from optimizer.export.writer import write_model
from optimizer.files.atomic import replacing
from optimizer.files.formats import TFLITE_TOO_LARGE
from optimizer.files.loading import load
from optimizer.files.saving import check_model_path, check_spares_data, needs_data_file, save, stored_tensors
from optimizer.ir.graph import Graph, Node, present
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.passes import litert
from optimizer.passes.litert.leftovers import leftovers
from optimizer.phrases import counted, listed
from optimizer.run.pipeline import Run
from optimizer.runtimes.lite_runtime import LiteRuntime, require_litert
from optimizer.runtimes.runtime import CannotRun
from optimizer.shapes.inference import infer_graph
from optimizer.shapes.inputs import describe_inputs, open_inputs
from optimizer.targets.litert.builtins import OLDEST_OPSET

_TARGET = "litert"
_MOST_EXAMPLES = 3
_CANNOT = "cannot write TFLite"


def for_tflite(options: Options) -> Options:
    """The options of a run that is to end in a TFLite file."""
    require_litert()
    if options.target is None:
        options = replace(options, target=Options.from_user(target=_TARGET).target)
    elif options.target.file_format != "tflite":
        raise InputError(
            f"a .tflite file is for --target {_TARGET}, not {options.target}; "
            "leave --target out, or name the output .onnx"
        )
    if options.passes is not None and litert.PASS.name not in options.passes:
        raise InputError(f"a .tflite file needs the pass {litert.PASS.name}; add it to --passes")
    if options.opset and options.opset < OLDEST_OPSET:
        raise InputError(
            f"a .tflite file has no opset, and is lowered from {OLDEST_OPSET} up; leave --opset out"
        )
    if isinstance(options.batch, str):
        raise InputError("a .tflite file has fixed sizes; give --batch a number")
    if options.shape_op:
        raise InputError("--shape-op writes an operator that TFLite lacks; leave it out")
    return options


def check_model(graph: Graph, options: Options) -> None:
    """Refuses before the passes run what none of them could mend."""
    shrinks = options.precision == "float16"
    weights = sum(
        tensor.raw_bytes // (2 if shrinks and numpy_type(tensor.dtype) == "float32" else 1)
        for tensor in set(stored_tensors(Trace(graph).at(0)))
    )
    if weights > limits.TFLITE_BYTES:
        raise InputError(TFLITE_TOO_LARGE)
    if not (options.input_shape or options.batch) and any(each["dynamic"] for each in describe_inputs(graph)):
        infer_graph(graph)
        _require_fixed_sizes(graph)


def _require_fixed_sizes(graph: Graph) -> None:
    if inputs := open_inputs(graph):
        names = listed((f"`{name}`" for name in inputs), _MOST_EXAMPLES)
        pins = [f"{name}={','.join(map(str, sizes)) if sizes else 'SIZES'}" for name, sizes in inputs.items()]
        example = shlex.join(pins[:_MOST_EXAMPLES]) + " …" * (len(pins) > _MOST_EXAMPLES)
        raise InputError(f"{_CANNOT}: the sizes of {names} are open; fix them, as in --input-shape {example}")


def require_writable(trace: Trace, options: Options) -> None:
    """Raises `InputError` with the first cause that keeps the final model from being a TFLite file."""
    _require_fixed_sizes(trace.graph)
    if not trace.graph.main.outputs:
        raise InputError(f"{_CANNOT}: the model has no outputs; name some with --cut-to")
    for value, weight in trace.graph.held.items():
        if value.is_used and not isinstance(weight, Tensor):
            raise InputError(f"{_CANNOT}: the weight `{value.name}` is sparse; export it as a dense tensor")
    if not (left := leftovers(trace)):
        return
    if options.stop_after == len(trace.steps):
        raise InputError(
            f"{_CANNOT}: --stop-after ended the run before all nodes were built-ins; "
            "leave it out, or name the output .onnx"
        )
    (node, reason), others = left[0], len(left) - 1
    more = f" (and {counted(others, 'more node')})" if others else ""
    cut = " ".join(f"--cut-to {shlex.quote(name)}" for name in _tensors_before(node, trace)) or "--cut-to"
    raise InputError(
        f"{_CANNOT}: {node.op_type} `{node.label}`{more}: {reason.rstrip('.')}; "
        f"end the model before it with {cut}"
    )


def _tensors_before(node: Node, trace: Trace) -> list[str]:
    """The nearest computed tensors above a node that the user's file names too."""
    named = {value.name for each in trace.first_nodes if not each.scope.owner for value in each.outputs}
    reached = list(dict.fromkeys(present(node.inputs)))
    found = []
    for value in reached:
        if value.producer and value.name in named:
            found.append(value.name)
        elif value.producer:
            reached += [each for each in present(value.producer.inputs) if each not in reached]
    return found[:_MOST_EXAMPLES]


@contextmanager
def written(snapshot: Snapshot, options: Options) -> Iterator[Path]:
    """A temporary file. A model that was not lowered for LiteRT gets a run of its own for that."""
    require_litert()
    from optimizer.files.tflite import serialized  # late, since it needs ai-edge-litert

    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.tflite")
        if options.back_end.file_format != "tflite" or snapshot.position < len(snapshot.trace.steps):
            snapshot, options = _lowered(snapshot, options, path.with_suffix(".onnx"))
        require_writable(snapshot.trace, options)
        try:
            path.write_bytes(serialized(snapshot))
        except OSError as error:
            raise InputError(f"{_CANNOT}: {error.strerror}; free some temporary disk space") from error
        yield path


def _lowered(snapshot: Snapshot, options: Options, scratch: Path) -> tuple[Snapshot, Options]:
    options = for_tflite(Options(precision=options.precision, keep_float32=options.keep_float32))
    source = save(snapshot, scratch).written[0] if needs_data_file(snapshot) else write_model(snapshot)
    graph = load(source, options)
    check_model(graph, options)
    trace = Run(graph, options, explains=False).finish()
    return trace.at(len(trace.steps)), options


def save_tflite(snapshot: Snapshot, options: Options, path: Path) -> None:
    check_model_path(path)
    check_spares_data(path, snapshot.graph)
    with written(snapshot, options) as made:
        try:
            with LiteRuntime() as runtime:
                runtime.require_loadable("the file", made)
        except CannotRun as error:
            raise InputError(f"{_CANNOT}: {error}; end the model before that with --cut-to") from None
        with made.open("rb") as source, replacing(path) as file:
            shutil.copyfileobj(source, file, 1 << 20)
