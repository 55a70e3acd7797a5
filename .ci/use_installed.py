"""Uses an installed passlens as a user would. Run it in an empty folder, which it fills."""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

from playwright.sync_api import sync_playwright

PASSLENS = [sys.executable, "-m", "passlens"]  # with -m, the working directory comes first on the path
PATIENCE = 120_000  # ms
PROGRAM = """
import importlib, pkgutil, passlens
for name in passlens.__all__:
    getattr(passlens, name)
for module in pkgutil.walk_packages(passlens.__path__, "passlens."):
    if not module.name.endswith(("__main__", ".build", ".files.tflite")):  # the last two need an extra
        importlib.import_module(module.name)
assert passlens.optimize("model.onnx").steps
"""


def step_through(urls: list[str]) -> None:
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for url in urls:
            page = browser.new_page()
            page.set_default_timeout(PATIENCE)
            page.on("pageerror", lambda error: faults.append(error.message))
            page.on("response", lambda reply: faults.append(reply.url) if reply.status >= 400 else None)
            page.goto(url)
            page.wait_for_selector("#frame[data-finished='true']")
            page.keyboard.press("Home")
            page.keyboard.press("ArrowRight")
            page.locator("#step-position", has_text=re.compile(r"^1 / ")).wait_for()
            assert page.evaluate("document.getElementById('graph')._cyreg.cy.nodes().length") > 0
    assert not faults, faults


def main() -> None:
    files = distribution("passlens").files or []
    tops = {file.parts[0] for file in files if not file.parts[0].endswith(("..", ".dist-info"))}
    assert tops == {"passlens"}, tops

    shutil.copy(next(file for file in files if file.name == "tour.onnx").locate(), "model.onnx")
    for name in ["optimizer.py", "viewer.py"]:
        Path(name).write_text(f"raise SystemExit('the user\\'s {name} was imported')")
    os.environ["PYTHONPATH"] = os.getcwd()  # so that child processes see them too

    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
    command = Path(sys.executable).with_name("passlens")
    flags = ["-o", "out.onnx", "--verify", "--html", "run.html"]
    subprocess.run([command, "optimize", "model.onnx", *flags], check=True)
    assert Path("out.onnx").stat().st_size

    view = [*PASSLENS, "view", "model.onnx", "--no-browser", "--port", "0"]
    with subprocess.Popen(view, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            assert server.stdout
            line = server.stdout.readline()
            address = re.search(r"http://\S+", line)
            assert address, line
            step_through([address[0], Path("run.html").resolve().as_uri()])
        finally:
            server.terminate()
    print("The installed passlens works.")


if __name__ == "__main__":
    main()
