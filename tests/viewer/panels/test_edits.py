import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from optimizer.run import editing
from tests.harness import parse
from tests.optimizer.debug.test_compilers import needs_qualcomm
from tests.viewer.panels.test_target import total

NET = """g (float[1,2,4,4] x) => (float[1,48] y) {
    [conv] a = Conv(x, w)
    [act] b = LeakyRelu<alpha=0.5>(a)
    [same] c = Identity(b)
    [gate] d = Sigmoid(c)
    [flat] y = Reshape(d, shape)
}"""

RULES = """<domain: "match", opset_import: ["" : 18]> softer (x) => (y) { y = Sigmoid(x) }
<domain: "replace", opset_import: ["" : 18]> softer (x) => (y) { y = Tanh(x) }"""


@pytest.fixture(autouse=True)
def without_loading_each_edit(monkeypatch):
    monkeypatch.setattr(editing, "_runtime_fault", lambda *_: None)


def net(text=NET):
    return parse(text, weights={"w": (3, 2, 1, 1), "shape": np.array([1, 48])})


def written_by(command, folder):
    """The bytes of the one file that the command writes, in a shell that knows `passlens`."""
    before = set(folder.iterdir())
    script = f'passlens() {{ "$PYTHON" -m passlens "$@"; }}; {command}'
    places = os.pathsep.join(os.path.abspath(each) for each in sys.path)
    environment = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": places}
    done = subprocess.run(["bash", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    [file] = set(folder.iterdir()) - before
    return file.read_bytes()


def test_each_edit_by_clicks_and_the_command_that_repeats_them(visit, tmp_path):
    onnx.save(net(), path := tmp_path / "my model.onnx")
    viewer = visit(path)
    page, summary = viewer.page, viewer.page.locator("#step-summary")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    def act(node, selector):
        viewer.click_node(node)
        expect(page.locator("#selection .node-name")).to_have_text(node)
        page.click(selector)

    act("conv", "#set-attribute")
    viewer.type(page.get_by_label("strides"), "2,2")
    viewer.press("Enter")
    expect(page.locator("dialog [role=alert]")).to_contain_text("the Reshape 'flat' would fail")
    viewer.press("Escape")
    expect(page.locator("#step-position")).to_have_text("0 / 1")

    act("act", "#set-attribute")
    viewer.type(page.get_by_label("alpha"), "0.25")
    viewer.switching(lambda: viewer.press("Enter"))
    expect(summary).to_contain_text("from 0.5 to 0.25")
    viewer.switching(lambda: page.click("#add-output"))
    expect(summary).to_contain_text("Add the output b")
    viewer.switching(lambda: act("gate", "#bypass"))
    expect(summary).to_contain_text("Bypass the Sigmoid")
    viewer.switching(lambda: page.click("#take-back"))
    expect(page.locator("#edit-list .list-row")).to_have_count(2)
    viewer.switching(lambda: act("gate", "#bypass"))
    expect(summary).to_contain_text("Bypass the Sigmoid")

    viewer.press("Home")
    expect(page.locator("#step-position")).to_have_text("0 / 4")
    act("x", "#change-batch")
    viewer.type("#new-batch", "n")
    viewer.switching(lambda: viewer.press("Enter"))
    expect(summary).to_contain_text("Change the batch from 1 to n")
    page.click("#rename-port")
    viewer.type("#new-name", name := "-it's $(a) `b`, c=d")
    viewer.switching(lambda: viewer.press("Enter"))
    expect(summary).to_contain_text("Rename the input x")

    page.click("#options")
    page.get_by_label("Aggressive").click()
    viewer.switching(lambda: page.click("#apply-options"))
    page.reload()
    viewer.finished()
    expect(page.locator("#edit-list .list-row")).to_have_count(5)
    expect(page.locator("#verify-badge")).to_have_attribute("data-status", "same")

    exported = viewer.download("#export").path().read_bytes()
    graph = onnx.load_from_string(exported).graph
    assert [node.op_type for node in graph.node] == ["Conv", "LeakyRelu", "Reshape"]
    assert [each.name for each in (*graph.input, *graph.output)] == [name, "y", "b"]
    assert graph.node[1].attribute[0].f == 0.25
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "n"
    page.click("#export-more")
    page.click("#export-command")
    expect(page.locator("#command-state")).to_have_text("Copied")
    assert written_by(page.evaluate("navigator.clipboard.readText()"), tmp_path) == exported


@needs_qualcomm
def test_figures_start_from_the_edited_model(visit):
    viewer = visit(net(NET.replace("Sigmoid", "Acos")), bypass=["gate"], target="qnn")
    page = viewer.page
    expect(total(page, "nodes")).to_have_text("4 → 3")
    expect(total(page, "on the CPU")).to_have_text("0 → 0")
    page.click("#cost-tab")
    for part in ("#cost-totals", "#cost-chart"):
        expect(page.locator(part)).to_contain_text("As edited")

    page.click("#target-tab")
    page.click("#target-compile")
    expect(page.locator("#totals-origin")).to_contain_text("Measured")
    expect(total(page, "nodes")).to_have_text("4 → 3")
    expect(page.locator("#legend")).to_contain_text("Forecast")  # the model as loaded was not built
    expect(page.locator("#target-cpu b")).to_contain_text("Acos")
    viewer.press("ArrowRight")
    expect(page.locator("#legend")).to_contain_text("Measured")


def asked(server, run, name, /, **json):
    reply = (server.post if json else server.get)(f"/api/runs/{run}/{name}", json=json or None)
    assert reply.status_code == 200, reply.json
    return reply.json


def test_the_command_holds_every_option_and_what_was_typed_or_uploaded(client, tmp_path):
    model = net(
        NET.replace("4,4]", "h,4]")
        .replace("Identity(b)", "Identity(b) e = Identity(c)")
        .replace("d(c)", "d(e)")
    )
    model.graph.node[0].name = "line\nbreak"
    onnx.save(model, tmp_path / "-m.onnx")
    server = client()
    upload = server.post("/api/uploads").json["upload"]
    server.put(f"/api/uploads/{upload}?name=-m.onnx", data=(tmp_path / "-m.onnx").read_bytes())
    run = server.post("/api/runs", json={"upload": upload}).json["run"]
    options = {"input_shape": {"h": [4]}, "cut_to": ["d"], "opset": 19, "io_layout": "nhwc", "skip_step": [3]}
    run = asked(server, run, "rerun", **options, set=["line\nbreak.strides=2,2"], target="openvino")["run"]
    run = asked(server, run, "apply-rules", name="mine.rules", text=RULES)["run"]
    command = asked(server, run, "command")
    assert "uploaded" in command["notes"][0] and "mine.rules" in command["notes"][1]
    assert "--skip-step" in command["text"] and command["text"].isprintable()
    for file in command["files"]:
        (tmp_path / file["name"]).write_text(file["text"])
    exported = server.get(f"/api/downloads/{asked(server, run, 'export', kind='model')['ticket']}").data
    assert b"Tanh" in exported and written_by(command["text"], tmp_path) == exported


def test_the_command_for_litert_writes_tflite(client, tmp_path):
    pytest.importorskip("ai_edge_litert")
    onnx.save(net(), tmp_path / "m.onnx")
    server = client(tmp_path / "m.onnx", target="litert", batch=2, rename="x=image")
    exported = server.get(f"/api/downloads/{asked(server, 'home', 'export', kind='model')['ticket']}").data
    assert (
        exported[4:8] == b"TFL3"
        and written_by(asked(server, "home", "command")["text"], tmp_path) == exported
    )
