"""On Windows, numpy's import hangs once a thread waits on standard input, so the workers import first."""

import subprocess
import sys

import pytest

from optimizer.runtimes import compiler_worker as compiler
from optimizer.runtimes import worker as checker

# Runs a worker until it starts its first thread, and says what has been imported by then.
SPY = """
import os, runpy, sys, threading
def start(_):
    os.write(2, " ".join(sys.modules).encode())
    os._exit(0)
threading.Thread.start = start
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("words", "needed"),
    [([checker.__file__], "onnxruntime"), ([compiler.__file__, "rknn", "m.onnx"], "rknn.api")],
    ids=["verify", "compile"],
)
def test_a_worker_imports_before_it_listens(tmp_path, words, needed):
    (tmp_path / "rknn").mkdir()
    (tmp_path / "rknn" / "api.py").touch()
    (tmp_path / "rknn" / "__init__.py").touch()
    done = subprocess.run([sys.executable, "-c", SPY, *words], cwd=tmp_path, capture_output=True, text=True)
    assert {"numpy", needed} <= set(done.stderr.split())
