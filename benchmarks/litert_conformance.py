"""The onnx package's own operator tests as TFLite files. Each must be right in LiteRT, or be refused.

Each case runs as it is, and again with all inputs but the first as constants, with XNNPACK off and on.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import passlens
from optimizer.files.tflite import serialized
from optimizer.run.tflite import require_writable
from optimizer.runtimes.lite_worker import allocated, resized_tensors

RIGHT, REFUSED, UNLOADABLE, WRONG = "right", "refused", "refused by LiteRT", "WRONG"
FILES = sorted(each.name for each in pkgutil.iter_modules(node_cases.__path__))


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict[str, Any]
    expected: list[Any]


def cases_in(files: Iterable[str]) -> Iterator[Case]:
    """Each file of the onnx package makes its cases when it is imported."""
    for file in files:
        start = len(node_cases._NodeTestCases)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            import_module(f"{node_cases.__name__}.{file}")
        for case in node_cases._NodeTestCases[start:]:
            assert case.model and case.data_sets
            inputs, expected = ([_array(each) for each in side] for side in case.data_sets[0])
            feeds = dict(zip((info.name for info in case.model.graph.input), inputs, strict=False))
            plain = Case(case.name, case.model, feeds, expected)
            yield plain
            if len(inputs) > 1 and all(isinstance(each, np.ndarray) for each in inputs):
                yield _with_constants(plain)


def _array(data: Any) -> Any:
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic | int | float) else data


def _with_constants(case: Case) -> Case:
    model, (first, *others) = deepcopy(case.model), case.feeds.items()
    del model.graph.input[1:]
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in others)
    model.ir_version = max(model.ir_version, 4)
    return Case(f"{case.name} (constants)", model, dict([first]), case.expected)


def judged(case: Case) -> tuple[str, str]:
    """The outcome, and the reason."""
    try:
        result = passlens.optimize(case.model, target="litert")
        require_writable(result.trace, result.options)
        data = bytes(serialized(result.trace.at(len(result.steps))))
    except passlens.InputError as error:
        return REFUSED, str(error)
    if faults := [each.reason for each in result.remarks if each.kind is passlens.RemarkKind.FAULT]:
        return WRONG, faults[0]
    try:  # as saving does
        sessions = [allocated(xnnpack, model_content=data) for xnnpack in (False, True)]
    except (RuntimeError, ValueError) as error:
        return UNLOADABLE, str(error)
    if resized := resized_tensors(sessions[0], data):
        return UNLOADABLE, str(resized[0])
    for state, session in zip(("off", "on"), sessions, strict=True):
        (signature,) = session._get_full_signature_list().values()
        for name, index in signature["inputs"].items():
            session.set_tensor(index, case.feeds[name])
        session.invoke()
        for info, want in zip(case.model.graph.output, case.expected, strict=True):
            if fault := _difference(want, session.get_tensor(signature["outputs"][info.name]), case):
                return WRONG, f"with XNNPACK {state}, `{info.name}` {fault}"
    return RIGHT, ""


def _difference(want: np.ndarray, got: np.ndarray, case: Case) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        share = 1e-2 if want.dtype == np.float16 else 1e-3
        floor = share / 100 * max(1.0, float(abs(want[np.isfinite(want)]).max(initial=0)))
        is_close = np.allclose(got, want, rtol=share, atol=floor, equal_nan=True)
    elif case.model.graph.node[-1].op_type.startswith(("QLinear", "Quantize")):
        is_close = bool((abs(got.astype(int) - want) <= 1).all())  # a tie may round to either level
    else:
        is_close = np.array_equal(got, want)
    return None if is_close else f"is {got.ravel()[:8]}, not {want.ravel()[:8]}"


def _judged_safely(case: Case) -> tuple[str, str]:
    try:
        return judged(case)
    except Exception as error:  # a fault of ours, or a kernel that fails only when it runs
        return WRONG, f"{type(error).__name__}: {error}"


def _child() -> ProcessPoolExecutor:
    """One for all cases, until LiteRT crashes it."""
    silenced = (os.open(os.devnull, os.O_WRONLY), 2)
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os.dup2, silenced)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.litert_conformance", description=__doc__)
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="of onnx's cases, such as conv; default: all"
    )
    parser.add_argument("--refusals", action="store_true", help="also print why each refused case is")
    arguments, counts, child = parser.parse_args(), Counter[str](), _child()
    if strangers := set(arguments.files) - set(FILES):
        parser.error(f"onnx has no cases in {', '.join(sorted(strangers))}")
    for case in cases_in(arguments.files or FILES):
        try:
            outcome, reason = child.submit(_judged_safely, case).result()
        except BrokenProcessPool:
            outcome, reason, child = WRONG, "LiteRT crashed", _child()
        counts[outcome] += 1
        if outcome != RIGHT and (outcome != REFUSED or arguments.refusals):
            print(f"{outcome}: {case.name}: {' '.join(reason.split())[:300]}", flush=True)
    print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
    return int(WRONG in counts)


if __name__ == "__main__":
    sys.exit(main())
