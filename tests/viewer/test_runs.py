"""A run is one fixed thing, whatever happens to its files, in other tabs or to the server's memory."""

import os
import threading

import onnx
import pytest
from playwright.sync_api import expect

import passlens
from optimizer.engine.options import Options
from tests.harness import parse
from tests.optimizer.passes.rules.writing import SUBTRACT_NEGATED
from viewer.runs import originals, sessions
from viewer.runs.samples import sample_path

FIRST = """g (float[3] x, float[3] z) => (float[3] y) {
    i = Identity(x)  j = Identity(i)  k = Identity(j)  n = Neg(z)  y = Add(k, n) }"""
OTHER = "g (float[3] x, float[3] z) => (float[3] y) { y = Mul(x, z) }"


@pytest.fixture
def path(tmp_path):
    onnx.save(parse(FIRST), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.fixture
def push_out(monkeypatch):
    """Opens models until the server has dropped a run from memory."""

    def push(store, run="home"):
        session = store.get(run)
        with monkeypatch.context() as patch:
            patch.setattr(sessions, "IN_USE", 0)
            while not session.closed:
                store.open(parse(OTHER), Options()).result()

    return push


class Gate:
    """Holds every run after the step that drops the first Identity, until it is opened."""

    def __init__(self):
        self.open = threading.Event()
        self.reached = threading.Event()
        self.passes = [passlens.Pass("slow", "Takes its time.", [passlens.rule("Identity")(self.drop())])]

    def drop(self):
        def drop_slowly(node, rewriter):
            if rewriter.trace.steps:
                self.reached.set()
                self.open.wait()
            rewriter.replace(node, node.inputs[0])

        return drop_slowly


@pytest.fixture
def gate():
    yield (made := Gate())
    made.open.set()


def exported_ops(download):
    return [node.op_type for node in onnx.load(download.path(), format="protobuf").graph.node]


def open_by_path(viewer, path):
    viewer.type("#model-path", str(path))
    viewer.switching(lambda: viewer.press("Enter"))


def test_an_overwritten_model_is_still_the_one_that_is_exported_and_compared(visit, path, push_out):
    viewer = visit(path)
    viewer.page.wait_for_selector("#verify-badge[data-status='same']")
    onnx.save(parse(OTHER), path)
    push_out(viewer.server.sessions)
    assert exported_ops(viewer.download("#export")) == ["Neg", "Add"]
    viewer.open(viewer.url)
    expect(viewer.page.locator("#toast")).to_contain_text("m.onnx has changed on disk")
    viewer.page.click("#model")
    viewer.page.click("text=Compare with another model")
    open_by_path(viewer, path)
    expect(viewer.page.locator("#differences-panel")).to_contain_text("Neg")


@pytest.mark.parametrize(("ask", "body"), [("export", {}), ("rerun", {}), ("try-rules", None)])
def test_a_large_model_that_was_overwritten_is_refused(client, path, push_out, monkeypatch, ask, body):
    monkeypatch.setattr(originals, "LARGEST_COPIED", 0)
    web = client(path)
    web.sessions.get("home").result()
    onnx.save(parse(OTHER), path)
    push_out(web.sessions)
    reply = web.post(f"/api/runs/home/{ask}", json={"name": "a", "text": ""} if body is None else body)
    assert reply.json["error"] == "m.onnx has changed on disk since this run read it; open the model again"


@pytest.mark.parametrize("in_place", [True, False])
def test_other_external_data_is_neither_checked_nor_exported(client, tmp_path, push_out, in_place):
    model, data, new = tmp_path / "m.onnx", tmp_path / "m.data", tmp_path / "new"
    onnx.save(onnx.load(sample_path("residual_block")), model, save_as_external_data=True, location="m.data")
    web = client(model)
    web.sessions.get("home").result()
    old = data.stat()
    target = data if in_place else new
    while target.write_bytes(bytes(old.st_size)) and target.stat().st_ctime_ns == old.st_ctime_ns:
        pass  # until the file system's clock has ticked
    os.utime(target, ns=(old.st_atime_ns, old.st_mtime_ns))
    target.replace(data)
    assert "m.data has changed" in web.post("/api/runs/home/verify", json={}).json["error"]
    assert web.post("/api/runs/home/export", json={}).status_code == (400 if in_place else 200)
    push_out(web.sessions)
    assert "m.data has changed" in web.post("/api/runs/home/export", json={}).json["error"]


def test_a_rule_file_edited_on_disk_is_not_what_was_applied(visit, tmp_path, push_out):
    (rules := tmp_path / "my.rules").write_text(SUBTRACT_NEGATED)
    viewer = visit(FIRST, rules=[rules])
    rules.write_text(SUBTRACT_NEGATED.replace("Sub(", "Div("))
    push_out(viewer.server.sessions)
    viewer.open(viewer.url).page.click("#rules-tab")
    expect(viewer.page.locator("#rule-apply")).to_have_text("Applied")
    expect(viewer.page.locator("#rule-text")).to_have_value(SUBTRACT_NEGATED)
    assert exported_ops(viewer.download("#export")) == ["Sub"]


def test_a_cancelled_run_stays_cancelled_and_says_what_it_lacks(serve, new_tab, gate, push_out):
    model = """g (float[1,3,8,6] x) => (float[1,3,7,5] y) {
        i = Identity(x)  j = Identity(i)  k = Identity(j)  y = MaxPool<kernel_shape=[2,2]>(k) }"""
    server = serve(model, extra_passes=gate.passes, io_layout="nhwc")
    viewer = new_tab(server)
    viewer.page.goto(server.url)
    viewer.page.wait_for_selector("#progress:has-text('step 1')")
    gate.reached.wait()
    viewer.page.click("#cancel")
    viewer.page.wait_for_url("**run=*")
    gate.open.set()
    viewer.page.wait_for_selector("#progress:has-text('Cancelled after step 2')")
    push_out(server.sessions, viewer.page.get_attribute("#frame", "data-run"))
    again = new_tab(server).open(viewer.url)
    expect(again.page.locator("#progress")).to_contain_text("Cancelled after step 2")
    assert exported_ops(again.download("#export")) == ["Identity", "MaxPool"]
    again.page.click("#notices")
    expect(again.page.locator(".notices")).to_contain_text("NHWC is missing from the input x")
    again.switching(lambda: again.page.click("#progress >> text=Run again"))
    assert "Identity" not in exported_ops(again.download("#export"))


def test_six_tabs_that_load_at_once_all_finish_their_own_run(serve, new_tab, gate):
    server = serve(FIRST, extra_passes=gate.passes)
    home = server.sessions.get("home")
    runs = [home.rerun(home.options) for _ in range(6)]
    viewers = [new_tab(server) for _ in runs]
    for viewer, run in zip(viewers, runs, strict=True):
        viewer.page.goto(f"{server.url}&run={run.id}")
        viewer.page.wait_for_selector("#cancel")
    assert not any(run.closed for run in runs)
    gate.open.set()
    for viewer, run in zip(viewers, runs, strict=True):
        assert viewer.finished().position == (0, 3)
        assert viewer.page.get_attribute("#frame", "data-run") == run.id


def test_a_run_that_its_tab_has_left_stops_and_comes_back_whole(client, gate, monkeypatch):
    monkeypatch.setattr(sessions, "IN_USE", 0)
    web = client(FIRST, extra_passes=gate.passes)
    left = web.sessions.get("home")
    web.post(f"/api/runs/{left.id}/leave")
    web.sessions.open(parse(OTHER), Options())
    assert left.closed
    gate.open.set()
    assert len(web.sessions.get("home").result().steps) == 3


def test_an_export_arrives_though_another_model_was_opened_meanwhile(serve, new_tab, gate, tmp_path):
    onnx.save(parse(OTHER), tmp_path / "other.onnx")
    server = serve(FIRST, extra_passes=gate.passes)
    home = server.sessions.get("home")
    viewer = new_tab(server)
    viewer.page.goto(f"{server.url}&run={home.rerun(home.options).id}")
    viewer.page.wait_for_selector("#cancel")
    with viewer.page.expect_download() as waiting:
        viewer.page.click("#export")
        viewer.page.click("#open")
        open_by_path(viewer, tmp_path / "other.onnx")
        gate.open.set()
    assert exported_ops(waiting.value) == ["Neg", "Add"]


def test_apply_in_the_rule_editor_can_be_cancelled(visit, gate):
    gate.open.set()
    viewer = visit(FIRST, extra_passes=gate.passes)
    page, run = viewer.page, viewer.page.get_attribute("#frame", "data-run")
    page.click("#rules-tab")
    viewer.type("#rule-text", SUBTRACT_NEGATED)
    expect(page.locator("#rule-choice")).to_have_value("subtract_negated")
    gate.open.clear()
    page.click("#rule-apply")
    with page.expect_response("**/leave?"):
        page.click("#rule-cancel")
    gate.open.set()
    expect(page.locator("#rule-apply")).to_be_enabled()
    assert page.get_attribute("#frame", "data-run") == run
    viewer.switching(lambda: viewer.press("Enter"))
    expect(page.locator("#rule-apply")).to_have_text("Applied")


def test_a_rule_file_can_be_switched_off_while_its_rule_is_skipped(visit, tmp_path):
    (rules := tmp_path / "my.rules").write_text(SUBTRACT_NEGATED)
    viewer = visit(FIRST, rules=[rules], skip_rule="subtract_negated,drop_identity")
    viewer.page.click("#options")
    viewer.page.click("text=Apply my.rules")
    viewer.switching(lambda: viewer.page.click("#apply-options"))
    options = viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run")).options
    assert (options.rules, options.skip_rule) == ((), ("drop_identity",))
