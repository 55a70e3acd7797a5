"""A vendor's compiler, and the graph that it makes of a model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

CPU = 0


class Layer(NamedTuple):
    """One operator of the compiled graph."""

    op: str
    piece: int  # from 1, or CPU
    names: Sequence[str]  # its own, and those of the nodes that it came from
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    written: int = 0  # bytes
    traffic: int = 0
    reason: str = ""  # why it is on the CPU


class Vendor(NamedTuple):
    title: str
    install: str
    layers: Callable[[Path, Path], Iterator[Layer]]  # given the folder of the build, and the model
