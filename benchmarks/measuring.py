"""Times whole processes, and prints what was measured."""

from __future__ import annotations

import argparse
import compileall
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # at least what this process holds, so keep large models out of it


class Failed(Exception):
    """The last line that a failed process wrote."""


def measure(command: Sequence[str | Path]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            lines = errors.read().decode(errors="replace").splitlines()
            raise Failed(lines[-1] if lines else f"exit status {process.returncode}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _MAXRSS_BYTES)


def optimize_command(source: Path, target: Path) -> list[str | Path]:
    return [sys.executable, "-m", "passlens", "optimize", source, "-o", target]


def compile_packages(*names: str) -> None:
    """So that no tool pays for compiling its bytecode while it is timed."""
    for name in ("passlens", "optimizer", "onnx", "numpy", *names):
        spec = util.find_spec(name)
        for folder in (spec and spec.submodule_search_locations) or ():
            compileall.compile_dir(folder, quiet=2)


def folder_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="a folder of .onnx files")
    parser.add_argument(
        "--only", action="append", metavar="GLOB", help="over names, without .onnx (repeatable)"
    )
    return parser


def chosen_models(arguments: argparse.Namespace) -> list[Path]:
    paths = sorted({p for glob in arguments.only or ["*"] for p in arguments.folder.glob(f"{glob}.onnx")})
    if not paths:
        sys.exit(f"no .onnx file in {arguments.folder} matches")
    return paths


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_machine(*packages: str) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("onnx", *packages))
    print(
        f"\n{os.cpu_count()} cores ({platform.machine()}, load {os.getloadavg()[0]:.1f}), "
        f"Python {platform.python_version()}, {versions}."
    )
