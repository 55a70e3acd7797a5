"""Runs a vendor's compiler in a child process, so that a crash or a hang is only a result."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from optimizer.errors import InputError, one_line
from optimizer.ir.tensor import Array
from optimizer.runtimes import compiler_worker as worker
from optimizer.runtimes.runtime import gist
from optimizer.targets.compiled import Layer
from optimizer.targets.qnn.compiler import QUALCOMM
from optimizer.targets.rknn.compiler import ROCKCHIP
from optimizer.targets.target import Target

TIME_LIMIT = 300.0  # seconds, for one build
_SECONDS_TO_START = 60.0
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
VENDORS = {"qnn": QUALCOMM, "rknn": ROCKCHIP}


class BuildFailed(Exception):
    """The message says how, in one line."""


@dataclass(frozen=True)
class Compiler:
    target: Target  # with the chip and the precision to build for
    python: str
    time_limit: float
    cancel: threading.Event

    @property
    def name(self) -> str:
        return self.target.compiler

    @property
    def title(self) -> str:
        return VENDORS[self.name].title

    def build(self, model: Path, calibration: Sequence[Sequence[Array]] = ()) -> list[Layer]:
        """The model's folder is scratch. With samples, each in the order of the inputs, it builds in int8."""
        folder, chip = model.parent, self.target.device
        assert chip is not None
        if calibration:
            _write_dataset(folder, calibration)
        settings = (f"{key}={value}" for key, value in chip.settings.items())
        if status := self.run(folder, self.time_limit, str(model), *settings):
            raise BuildFailed(_cause(folder, status))
        try:
            return list(VENDORS[self.name].layers(folder, model))
        except (OSError, KeyError, ValueError) as error:
            raise BuildFailed(f"what the compiler wrote cannot be read: {one_line(error)}") from None

    def run(self, folder: Path, seconds: float, *arguments: str) -> int:
        env = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "TMPDIR": str(folder)}
        command = [self.python, worker.__file__, self.name, *arguments]
        with (
            open(folder / "stdout.txt", "wb") as out,
            open(folder / "stderr.txt", "wb") as errors,
            subprocess.Popen(
                command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=out, stderr=errors
            ) as child,
        ):
            try:
                deadline = time.monotonic() + seconds
                while not self.cancel.is_set() and time.monotonic() < deadline:
                    with suppress(subprocess.TimeoutExpired):
                        return child.wait(0.1)
            finally:
                child.kill()
        if self.cancel.is_set():
            raise InputError("the build was cancelled")
        raise BuildFailed(f"the compiler did not end in {seconds:g} s; --time-limit gives it longer")


def find_compiler(
    target: Target | None,
    python: str | os.PathLike[str] | None = None,
    time_limit: float | None = None,
    cancel: threading.Event | None = None,
) -> Compiler:
    """Raises `InputError`, with what to install, unless that Python has the target's compiler."""
    if target is None:
        raise InputError(f"name the compiler with --target {' or --target '.join(VENDORS)}")
    if (name := target.compiler) not in VENDORS:
        raise InputError(
            f"the target {target} has no compiler to run; {' and '.join(VENDORS)} have, "
            'and a file names one as in compiler = "qnn"'
        )
    if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
        raise InputError(f"--time-limit takes a number of seconds above 0, not {time_limit!r}")
    variable = f"PASSLENS_{name.upper()}_PYTHON"
    given = os.path.expanduser(python or os.environ.get(variable) or sys.executable)
    # An environment's folder stands for its Python. Links stay, since they make the environment.
    places = (given, os.path.join(given, "bin", "python"), os.path.join(given, "Scripts", "python"))
    if (found := next(filter(None, map(shutil.which, places)), None)) is None:
        raise InputError(f"there is no Python at {given}; name the one that has {VENDORS[name].title}")
    compiler = Compiler(target, os.path.abspath(found), time_limit or TIME_LIMIT, cancel or threading.Event())
    with tempfile.TemporaryDirectory(prefix="passlens-") as folder, suppress(OSError, BuildFailed):
        compiler.run(Path(folder), _SECONDS_TO_START)
        if _last_line(Path(folder, "stdout.txt")) == worker.FOUND:
            return compiler
    raise InputError(
        f"{given} lacks {compiler.title}; run {VENDORS[name].install}, "
        f"or name a Python that has it with --python or {variable}"
    )


def _write_dataset(folder: Path, samples: Sequence[Sequence[Array]]) -> None:
    lines = []
    for number, sample in enumerate(samples):
        files = {f"sample-{number}-{place}.npy": array for place, array in enumerate(sample)}
        for name, array in files.items():
            np.save(folder / name, array)
        lines.append(" ".join(files) + "\n")
    (folder / worker.DATASET).write_text("".join(lines), encoding="utf-8")


def _cause(folder: Path, status: int) -> str:
    if status < 0:
        return f"the compiler crashed ({signal.strsignal(-status)})"
    if (error := folder / "error.txt").exists():
        said = error.read_text(encoding="utf-8")
        # Rockchip's message holds a whole traceback.
        said = _last_line(error) if "Traceback" in said else said
    else:
        said = _last_line(folder / "stderr.txt") or _last_line(folder / "stdout.txt")
    said = _COLOURS.sub("", said).replace(f"{folder}{os.sep}", "")
    return gist(said) or f"the compiler ended with status {status}"


def _last_line(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
