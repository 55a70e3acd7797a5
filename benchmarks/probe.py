"""Holds a target's file against its compiler, with models of one operator.

Each row says what the file expects, what the compiler does, and what it does after passlens. Exit status 1
where the first two differ.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import onnxruntime

import passlens
from benchmarks import measuring
from benchmarks.probe_cases import cases
from optimizer.engine.options import Options
from optimizer.runtimes.compilers import BuildFailed, Compiler, find_compiler
from optimizer.targets.compiled import CPU

_OPSET = 20


class Row(NamedTuple):
    name: str
    expected: str  # "NPU", "CPU" or "fails"
    measured: str
    optimized: str

    @property
    def agrees(self) -> bool:
        return (self.expected == "NPU") == (self.measured == "NPU")


def verdict(model: onnx.ModelProto, compiler: Compiler) -> str:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        try:
            return "CPU" if any(layer.piece == CPU for layer in compiler.build(path)) else "NPU"
        except BuildFailed:
            return "fails"


def _loads(model: onnx.ModelProto) -> bool:
    """Where onnxruntime has no kernel, no exporter's model has the case."""
    try:
        onnxruntime.InferenceSession(model.SerializeToString())
    except Exception:  # onnxruntime's errors share no narrower base
        return False
    return True


def probe(target: str, words: list[str], python: str | None = None) -> Iterator[Row]:
    back_end = Options.from_user(target=target).back_end
    compiler = find_compiler(back_end, python)
    for name, model in cases(min(_OPSET, back_end.max_opset or _OPSET)):
        if any(word in name for word in words) and _loads(model):
            result = passlens.optimize(model, target=target)
            forecast = result.report()["target"]
            expected = (
                "fails" if forecast["fails"]["before"] else "CPU" if forecast["before"]["on_cpu"] else "NPU"
            )
            measured = verdict(model, compiler)
            is_same = result.model.graph.node == model.graph.node
            yield Row(name, expected, measured, measured if is_same else verdict(result.model, compiler))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="qnn, rknn, or a file that names one of those compilers")
    parser.add_argument("--only", action="append", metavar="TEXT", help="cases with this in their name")
    parser.add_argument("--python", help="the Python that has the compiler")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    counts: Counter[str] = Counter()
    measuring.print_header("Case", "The file", "The compiler", "After passlens", "")
    try:
        for row in probe(arguments.target, arguments.only or [""], arguments.python):
            measuring.print_row(f"`{row.name}`", *row[1:], "" if row.agrees else "**differs**")
            counts.update(all=1, right=row.agrees, before=row.measured == "NPU", after=row.optimized == "NPU")
    except passlens.InputError as error:
        sys.exit(str(error))
    print(
        f"\nThe file is right on {counts['right']} of {counts['all']} cases. "
        f"The NPU takes {counts['before']} as they are, and {counts['after']} after passlens."
    )
    return int(not counts["all"] or counts["right"] < counts["all"])


if __name__ == "__main__":
    sys.exit(main())
