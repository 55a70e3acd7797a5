"""One model's files: the original, and what each optimizer makes of it. Each is written once."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from benchmarks import measuring, peers
from benchmarks.trained import sources
from optimizer.runtimes.compilers import VENDORS
from optimizer.runtimes.runtime import Feeds

TOOLS = ("original", "onnxsim", "onnxslim", "passlens")
NO_TARGET = "none"


@dataclass
class Exports:
    """Raises `measuring.Failed` where a file cannot be made."""

    folder: Path
    name: str
    python: str  # has torch and transformers

    @property
    def inputs(self) -> Path:
        return self.folder / f"{self.name}.npz"

    @cached_property
    def feeds(self) -> Feeds:
        return dict(np.load(self.inputs))

    @cached_property
    def samples(self) -> list[Feeds]:
        """Real inputs, of a model in `sources.QUANTIZED`."""
        if not (folder := self.folder / f"{self.name}-samples").exists():
            measuring.measure([self.python, sources.__file__, self.folder, self.name])
        return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]

    @cached_property
    def published(self) -> Path:
        path = self.folder / f"{self.name}.onnx"
        if not path.exists():
            measuring.measure([self.python, sources.__file__, self.folder, self.name])
        return path

    @cached_property
    def fixed(self) -> Path:
        """The NPUs take no open sizes. Every tool gets the same help with that."""
        published, path = self.published, self.folder / f"{self.name}-fixed.onnx"
        if not sources.SOURCES[self.name].file:
            return published
        if not path.exists():
            model = onnx.load(published)
            for info in model.graph.input:
                for dim, size in zip(
                    info.type.tensor_type.shape.dim, self.feeds[info.name].shape, strict=True
                ):
                    dim.dim_value = size
            onnx.save(model, path.with_suffix(".part"))
            os.replace(path.with_suffix(".part"), path)
        return path

    def of(self, tool: str, target: str) -> Path:
        source = self.fixed if target in VENDORS else self.published
        if tool == "original":
            return source
        path = source.with_stem(f"{source.stem}-{tool}" + (f"-{target}" if tool == "passlens" else ""))
        if not path.exists():
            unfinished = path.with_stem(f"{self.name}-part")
            options = ["--target", target] if tool == "passlens" and target != NO_TARGET else []
            measuring.measure([*peers.command_of(tool, source, unfinished), *options])
            unfinished.replace(path)
        return path
