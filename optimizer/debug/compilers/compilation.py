"""Compiles a run's model before and after, and says which came out better."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx

from optimizer.analysis.forecast import forecast_at
from optimizer.analysis.forecast.deployment import Deployment, Figures, cpu_lines, figure_lines, nodes_report
from optimizer.analysis.forecast.platform import Platform
from optimizer.analysis.samples.ports import required_inputs
from optimizer.analysis.samples.sampler import feeds_for
from optimizer.debug.compilers.lineage import Lineage
from optimizer.debug.verify.acceptance import require_accepted
from optimizer.engine.trace import Snapshot
from optimizer.errors import InputError
from optimizer.files.saving import save
from optimizer.ir.graph import Graph
from optimizer.ir.traits import SIZE_READERS
from optimizer.phrases import byte_size, counted, listed
from optimizer.run.result import Result
from optimizer.runtimes.compilers import BuildFailed, Compiler
from optimizer.runtimes.runtime import CannotRun, Feeds
from optimizer.shapes.inputs import open_inputs
from optimizer.targets.compiled import CPU

Sizes = Mapping[str, Sequence[int]]  # of inputs as the file has them, by name

_NOISE = 1.02  # a smaller change in traffic counts as none
_WORDS = {"on_cpu": "nodes on the CPU", "pieces": "pieces", "transposes": "Transposes", "traffic": "traffic"}


@dataclass(frozen=True)
class Build:
    deployment: Deployment | None  # None if it failed
    failure: str = ""
    traffic: int = 0  # bytes; Qualcomm: what all layers but Reshape write. Rockchip: its own figure
    kinds_on_cpu: dict[str, int] = field(default_factory=dict)

    @property
    def figures(self) -> dict[str, Any]:
        if self.deployment is None:
            return dict.fromkeys([*Figures._fields, "traffic"])
        return self.deployment.figures._asdict() | {"traffic": self.traffic}

    def report(self) -> dict[str, Any]:
        nodes = nodes_report(self.deployment.on_cpu) if self.deployment else []
        outcome = {"failed": self.failure or None, "cpu_ops": self.kinds_on_cpu, "cpu_nodes": nodes}
        return self.figures | outcome


@dataclass(frozen=True)
class Compilation:
    target: str
    compiler: str  # its name for messages
    before: Build
    after: Build
    platform: Platform
    inputs: Sizes = field(default_factory=dict)  # the sizes at which both were built
    calibration: str = ""  # of an int8 build: on which samples

    def _changes(self) -> Iterator[tuple[bool, str]]:
        """For each figure that changed: whether it rose, and a description. The most important is first."""
        for name, word in _WORDS.items():
            old, new = self.before.figures[name], self.after.figures[name]
            slack, shown = (_NOISE, byte_size) if name == "traffic" else (1, "{:,}".format)
            if max(old, new) > min(old, new) * slack:
                yield new > old, f"{word} from {shown(old)} to {shown(new)}"

    @property
    def verdict(self) -> str:
        """ "better", "same" or "worse"; "failed" if neither builds."""
        if self.after.failure:
            return "failed" if self.before.failure else "worse"
        if self.before.failure:
            return "better"
        changes = [rose for rose, _ in self._changes()]
        if not changes:
            return "same"
        # The traffic includes the Transposes, so their count only breaks a tie.
        decisive = [rose for rose, how in self._changes() if not how.startswith(_WORDS["transposes"])]
        return "worse" if (decisive or changes)[0] else "better"

    @property
    def sentence(self) -> str:
        return f"{self._comparison} {self.platform.advice}".strip()

    @property
    def _comparison(self) -> str:
        if self.after.failure:
            worse = "The result is worse than the original: the original builds, and the result does not."
            return "Neither the original nor the result builds." if self.before.failure else worse
        if self.before.failure:
            return "The result builds, and the original does not."
        if self.verdict == "same":
            return "The result compiles to the same figures as the original."
        is_worse = self.verdict == "worse"
        main = listed(how for rose, how in self._changes() if rose == is_worse)
        other = listed(how for rose, how in self._changes() if rose != is_worse)
        but = f" {'Better' if is_worse else 'Worse'}: {other}." if other else ""
        return f"The result is {self.verdict} than the original: {main}.{but}"

    @property
    def status(self) -> int:
        return int(bool(self.after.failure))

    def lines(self) -> Iterator[str]:
        yield f"Measured by {self.compiler} ({self.platform}), on the compiled graph and not on a device:"
        yield from figure_lines(self.before.figures, self.after.figures)
        for name, build in (("original", self.before), ("result", self.after)):
            if build.deployment is None:
                yield f"The {name} does not build: {build.failure}"
            else:
                yield from cpu_lines(build.deployment, f"On the CPU in the {name}:")
        if self.calibration:
            yield f"Calibrated on {self.calibration}."
        yield self.sentence

    def report(self) -> dict[str, Any]:
        return {
            "target": self.target,
            **self.platform.report(),
            "calibration": self.calibration or None,
            "inputs": {name: list(shape) for name, shape in self.inputs.items()},
            "before": self.before.report(),
            "after": self.after.report(),
            "verdict": self.verdict,
            "summary": self.sentence,
        }


def check_sizes_are_fixed(graph: Graph, sizes: Sizes) -> None:
    if missing := {name: dims for name, dims in open_inputs(graph).items() if name not in sizes}:
        example = " ".join(
            f"{name}={','.join(map(str, dims or ())) or '…'}" for name, dims in missing.items()
        )
        raise InputError(f"the compiler needs fixed sizes; give them, as in --input-shape {example}")


def compile_result(
    result: Result,
    compiler: Compiler,
    sizes: Sizes | None = None,
    on_side: Callable[[str], None] = lambda side: None,
) -> Compilation:
    """`sizes` fixes, for these builds only, inputs that the run left open."""
    sizes = sizes or {}
    check_sizes_are_fixed(result.trace.graph, sizes)
    on_side("the original")
    require_accepted(result, sizes, compiler.cancel)
    first = result.trace.at(result.trace.edits)
    platform = Platform.of(first, compiler.target)
    samples: list[Feeds] = []
    calibration = ""
    if platform.precision == "int8" and not platform.is_quantized:
        try:
            samples = feeds_for(first, result.options, compiler.cancel, "the original", sizes)
        except CannotRun as error:
            raise InputError(f"an int8 build needs samples, and {error}; give them with --inputs") from None
        calibration = counted(len(samples), "sample")
        if result.options.inputs is None:
            calibration = (
                "made-up inputs, which shows the graph and not its accuracy; --inputs gives real ones"
            )
    before = after = _build(result, first, compiler, sizes, samples)
    if len(result.steps) > first.position:
        on_side("the result")
        after = _build(result, result.trace.at(len(result.steps)), compiler, sizes, samples)
    fixed = {v.name: shape for v in first.inputs if (shape := v.static_shape) is not None}
    known = {**fixed, **sizes}
    inputs = {v.name: known[v.name] for v in result.trace.graph.fed_inputs() if v.name in known}
    return Compilation(
        result.options.back_end.name, compiler.title, before, after, platform, inputs, calibration
    )


def _build(
    result: Result, snapshot: Snapshot, compiler: Compiler, sizes: Sizes, samples: list[Feeds]
) -> Build:
    target = replace(
        result.options.back_end, chip=compiler.target.chip, computes_in=compiler.target.computes_in
    )
    forecast = forecast_at(snapshot, target)
    with tempfile.TemporaryDirectory(prefix="passlens-") as folder:
        path = Path(folder, "model.onnx")
        save(snapshot, path)
        model = onnx.load(path, load_external_data=False)
        lineage = Lineage(snapshot, model.graph)
        for info in model.graph.input:
            if (dims := sizes.get(info.name)) is not None:
                order = snapshot.io().get(info.name, range(len(dims)))
                fixed = [onnx.TensorShapeProto.Dimension(dim_value=dims[axis]) for axis in order]
                info.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=fixed))
        path.write_bytes(model.SerializeToString())
        # Rockchip's compiler drops the other inputs, and then rejects samples that have them.
        needed, io = _needed_values(model.graph), snapshot.io()
        names = [name for name in required_inputs(model) if name in needed]
        del model
        try:
            arrays = [[each[n].transpose(io[n]) if n in io else each[n] for n in names] for each in samples]
            layers = compiler.build(path, arrays)
        except BuildFailed as failure:
            # Of a chip without float16, the compiler's own message names anything but that.
            foreseen = [] if target.has_float16 else forecast.causes()
            return Build(None, foreseen[0] if foreseen else lineage.untagged(str(failure)))
    deployment = lineage.deployment(layers, forecast)
    kinds_on_cpu = Counter(layer.op for layer in layers if layer.piece == CPU)
    return Build(deployment, "", sum(layer.traffic for layer in layers), dict(kinds_on_cpu.most_common()))


def _needed_values(graph: onnx.GraphProto) -> set[str]:
    """The tensors on whose elements, and not only on whose sizes, the outputs depend."""
    needed = {info.name for info in graph.output}
    for node in reversed(graph.node):
        if node.op_type not in SIZE_READERS and needed.intersection(node.output):
            needed.update(node.input, *(_needed_values(each.g) for each in node.attribute))
    return needed
