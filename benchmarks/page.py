"""The page's speed in Chromium, beside Netron: `python benchmarks/page.py LARGE.onnx SMALL.onnx`.

Each time to a first picture runs from the start of the command. Chromium is running already, for both.
"""

from __future__ import annotations

import argparse
import compileall
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import onnx
from playwright.sync_api import Browser, Page, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "sample_models" / "tf2onnx_unet_raw.onnx"
PATIENCE = 120  # seconds

# A task posted from an animation frame runs once that frame is painted.
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
OUR_GRAPH = "document.getElementById('graph')?._cyreg?.cy.nodes().length > 0"
NETRON_GRAPH = "document.querySelector('body.default #canvas .graph-node')"
# Netron would otherwise ask for consent, and report to other hosts.
CONSENT = "document.cookie = 'consent=1'"
NO_OTHER_HOSTS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
TIME_KEYS = f"""() => {{
    window.times = [];
    addEventListener("keydown", (event) => times.push({PAINTED}.then((end) => end - event.timeStamp)));
}}"""


def passlens_command(model: Path, port: int) -> list[str]:
    return [sys.executable, "-m", "passlens", "view", str(model), "--no-browser", "--port", str(port)]


def netron_command(model: Path, port: int) -> list[str]:
    script = (
        "import sys, netron; netron.start(sys.argv[1], ('127.0.0.1', int(sys.argv[2])), False); netron.wait()"
    )
    return [sys.executable, "-c", script, str(model), str(port)]


@contextmanager
def opened(
    browser: Browser, model: Path, netron: bool = False, size: tuple[int, int] = (1280, 720)
) -> Iterator[tuple[Page, float]]:
    """A tab that shows the model's graph, and the seconds that it took."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.set_default_timeout(PATIENCE * 1000)
    page.add_init_script(f"""{CONSENT};
        const watch = setInterval(() => {{
            if (!({NETRON_GRAPH if netron else OUR_GRAPH})) return;
            clearInterval(watch);
            {PAINTED}.then(() => console.log("painted"));
        }}, 10);""")
    command = (netron_command if netron else passlens_command)(model, port)
    token = secrets.token_hex(16)
    environment = {**os.environ, "PASSLENS_TOKEN": token}
    start = time.perf_counter()
    process = subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while not is_listening(port):
            if process.poll() is not None:
                raise SystemExit(f"this failed: {' '.join(command)}")
            time.sleep(0.01)
        with page.expect_console_message(lambda message: message.text == "painted"):
            page.goto(f"http://127.0.0.1:{port}/{'' if netron else f'?token={token}'}", wait_until="commit")
        yield page, time.perf_counter() - start
    finally:
        page.close()
        process.terminate()
        process.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def first_pictures(browser: Browser, starts: list[tuple[Path, bool]], runs: int) -> list[float]:
    """The median seconds for each model and viewer. They take turns, as a machine's speed drifts."""
    seconds: list[list[float]] = [[] for _ in starts]
    for _ in range(runs):
        for (model, netron), times in zip(starts, seconds, strict=True):
            with opened(browser, model, netron) as (_, elapsed):
                times.append(elapsed)
    return [statistics.median(times) for times in seconds]


def step_times(browser: Browser, models: list[Path], presses: int) -> list[tuple[list[float], list[float]]]:
    """Milliseconds from a key to the painted frame, for steps and for ranges, at four places in each run.

    The models take turns key by key, as the speed of a shared machine drifts.
    """
    with ExitStack() as stack:
        pages = [stack.enter_context(opened(browser, model))[0] for model in models]
        for page in pages:
            page.wait_for_selector("#frame[data-finished='true'] #plot svg", state="attached")
            page.wait_for_selector("#verify-badge:not([data-status='checking'])")
            page.evaluate(TIME_KEYS)
        times: list[tuple[list[float], list[float]]] = [([], []) for _ in pages]
        for quarter in range(4):
            left = [leap(page, quarter / 4) for page in pages]
            for press in range(presses // 4):
                for page, (steps, _), most in zip(pages, times, left, strict=True):
                    if press < most:
                        steps.append(key_time(page, "ArrowRight"))
            for key in "pw":
                for page, (_, ranges) in zip(pages, times, strict=True):
                    ranges.append(key_time(page, key))
        return times


def leap(page: Page, share: float) -> int:
    """Clicks on the slider, and returns the number of steps after that place."""
    slider = page.locator("#slider").bounding_box()
    assert slider
    page.mouse.click(slider["x"] + slider["width"] * share, slider["y"] + slider["height"] / 2)
    step, last = map(int, page.inner_text("#step-position").split("/"))
    return last - step


def key_time(page: Page, key: str) -> float:
    page.wait_for_timeout(300)
    page.keyboard.press(key)
    return float(page.evaluate("times.pop()"))


def described(model: Path) -> str:
    return f"`{model.stem}` ({len(onnx.load(model, load_external_data=False).graph.node):,} nodes)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path, help="the model that passlens opens")
    parser.add_argument("small", type=Path, help="the model that Netron opens, and passlens too")
    parser.add_argument("--runs", type=int, default=3, help="starts of each command")
    parser.add_argument("--presses", type=int, default=60, help="key presses per model")
    arguments = parser.parse_args()
    large, small = arguments.large.resolve(), arguments.small.resolve()
    for package in ("optimizer", "passlens", "viewer"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[NO_OTHER_HOSTS])
        netron, *ours = first_pictures(
            browser, [(small, True), (small, False), (large, False)], arguments.runs
        )
        print("| From the command to the graph | Median | Times Netron |\n|---|--:|--:|")
        print(f"| Netron, {described(small)} | {netron:.1f} s | 1 |")
        for model, seconds in zip((small, large), ours, strict=True):
            print(f"| passlens, {described(model)} | {seconds:.1f} s | {seconds / netron:.2f} |")
        print("\n| From a key to the picture | Median | 90th percentile | Times the first median | A range |")
        print("|---|--:|--:|--:|--:|")
        models = [SAMPLE, small, large]
        times = step_times(browser, models, arguments.presses)
        for model, (each, ranges) in zip(models, times, strict=True):
            median, slow = statistics.median(each), statistics.quantiles(each, n=10)[-1]
            ratio = slow / statistics.median(times[0][0])
            whole = statistics.median(ranges)
            print(f"| {described(model)} | {median:.0f} ms | {slow:.0f} ms | {ratio:.2f} | {whole:.0f} ms |")
        print(f"\nFirst picture of {small.stem}: {ours[0] / netron:.2f} times Netron's")
        print(f"Step of {large.stem} at the 90th percentile: {ratio:.2f} times the median of {SAMPLE.stem}")


if __name__ == "__main__":
    main()
