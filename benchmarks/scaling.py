"""How the time and memory of `passlens optimize` grow with the number of nodes."""

from __future__ import annotations

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import measuring, synthetic
from benchmarks.measuring import Cost

_START_UP_NODES = 8


def cost_of(shape: str, nodes: int, repeats: int) -> Cost:
    """The least of each figure: whatever else the machine does can only add to it."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.onnx")
        with ProcessPoolExecutor(1) as elsewhere:  # see `Cost.peak_bytes`
            elsewhere.submit(synthetic.write, shape, nodes, source).result()
        command = measuring.optimize_command(source, Path(folder, "out.onnx"))
        if target := synthetic.TARGETS.get(shape):
            command += ["--target", target]
        costs = [measuring.measure(command) for _ in range(repeats)]
    return Cost(*map(min, zip(*costs, strict=True)))


def growth(start_up: float, small: float, large: float) -> str:
    return f"{large / small:.1f}× ({(large - start_up) / (small - start_up):.1f}×)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=2, default=(10_000, 100_000), metavar=("SMALL", "LARGE"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", action="append", choices=synthetic.SHAPES, help="repeatable")
    arguments = parser.parse_args()
    sizes = (_START_UP_NODES, *arguments.sizes)
    measuring.compile_packages()
    seconds, megabytes = ([f"{size:,} nodes ({unit})" for size in sizes[1:]] for unit in ("s", "MB"))
    measuring.print_header("graph", *seconds, "time", *megabytes, "memory")
    for shape in arguments.only or synthetic.SHAPES:
        costs = [cost_of(shape, size, arguments.repeats) for size in sizes]
        measuring.print_row(
            shape,
            *(f"{cost.cpu_seconds:.2f}" for cost in costs[1:]),
            growth(*(cost.cpu_seconds for cost in costs)),
            *(f"{cost.peak_bytes / 1e6:.0f}" for cost in costs[1:]),
            growth(*(cost.peak_bytes for cost in costs)),
        )
    print("\nCPU time and peak resident memory of the whole process. In brackets: without its start-up.")
    measuring.print_machine()


if __name__ == "__main__":
    main()
