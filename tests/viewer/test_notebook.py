"""In a real Jupyter kernel."""

import os
import re
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from viewer.runs.samples import catalogue, sample_path

MODEL = str(sample_path(catalogue()[0]["name"]))
SHOWN = ("display_data", "execute_result")


@pytest.fixture
def cell():
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(300, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=300)["content"]
        assert reply["status"] == "ok", reply
        return [each["content"]["data"] for each in messages if each["msg_type"] in SHOWN]

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_view_shows_the_page_in_the_cell_and_returns(cell, new_tab, tmp_path):
    (first,) = cell(f"import passlens; passlens.view({MODEL!r}, port=0)")
    port = re.search(r":(\d+)/", first["text/plain"])[1]
    (shown,) = cell(f"passlens.view({MODEL!r}, port={port})")  # a cell can be run again
    (summary,) = cell(f"passlens.optimize({MODEL!r})")
    assert re.search(r"Transposes +\d+ +\d+", summary["text/plain"])

    (tmp_path / "index.html").write_text(shown["text/html"])
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        page = new_tab().page
        page.goto(f"http://127.0.0.1:{host.server_port}/")
        frame = page.frame_locator("iframe")
        expect(frame.locator("#frame")).to_have_attribute("data-finished", "true")
        frame.locator("#graph").click()
        page.keyboard.press("ArrowRight")
        expect(frame.locator("#step-position")).to_have_text(re.compile("^1 / "))
        host.shutdown()


def test_the_next_cell_waits_until_the_app_is_built(cell):
    cell("import passlens; from viewer.serving import notebook")
    cell(f"passlens.view({MODEL!r}, port=0); assert notebook._running[0][0].front.app.done()")


def test_outside_a_notebook_no_page_may_frame_it(client):
    assert client().get("/").headers["Content-Security-Policy"].endswith("frame-ancestors 'none'")
