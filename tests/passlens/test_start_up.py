import subprocess
import sys

import onnx

from tests.harness import parse

# What only other options and commands need.
UNNEEDED = (
    "optimizer.passes.layout.",
    "optimizer.passes.legalize.",
    "optimizer.passes.opset.",
    "optimizer.passes.rules.",
    "optimizer.analysis",
    "optimizer.runtimes",
    "optimizer.debug",
    "viewer",
)


def test_a_plain_run_loads_only_what_it_needs(tmp_path):
    text = "g (float[2,3] x) => (float[2,3] y) { t = Transpose(x) r = Relu(t) y = Transpose(r) }"
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    code = "import sys; from passlens.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, "optimize", path, "-o", path], text=True)
    modules = printed.splitlines()[-1].split()
    assert "optimizer.passes.transposes.regions" in modules
    assert [name for name in modules if name.startswith(UNNEEDED)] == []
