"""The tab Numbers."""

import json
import threading

import numpy as np
import onnx
from playwright.sync_api import expect

from optimizer.debug.parting import comparison
from optimizer.engine.options import Options
from optimizer.files.loading import load
from tests.harness import parse
from viewer.panels.compare import _again


def model(is_quantized):
    def layer(name, source, result, scale):
        if not is_quantized:
            return f"[{name}] {result} = MatMul({source}, w)"
        return f"""[{name}] {result}f = MatMul({source}, w)
            {result}q = QuantizeLinear({result}f, {scale}, zero)
            {result} = DequantizeLinear({result}q, {scale}, zero)"""

    layers = layer("early", "x", "a", "fine"), layer("coarse", "a", "b", "wide"), "[last] y = Neg(b)"
    head = "g (float[8,4] x) => (float[8,4] y) <float fine = {0.2}, float wide = {3.0}, int8 zero = {0}>"
    return parse(f"{head} {{ {' '.join(layers)} }}", weights={"w": (4, 4)})


def test_from_compare_to_the_layer_that_loses_most_and_its_list(visit, tmp_path, monkeypatch):
    onnx.save(model(True), tmp_path / "quantized.onnx")
    np.savez(tmp_path / "mine.npz", x=np.random.default_rng(0).normal(size=(8, 4)).astype("f"))
    real, held = comparison.compare, threading.Event()

    def held_until_cancelled(*models, tell, cancel):
        if not held.is_set():
            held.set()
            tell("halfway")
            cancel.wait(60)
        return real(*models, tell=tell, cancel=cancel)

    monkeypatch.setattr(comparison, "compare", held_until_cancelled)
    viewer = visit(model(False))
    page = viewer.page
    expect(page.locator("#numbers-tab")).to_be_hidden()
    page.click("#model")
    page.click("text=Compare with another model")
    viewer.type("#model-path", str(tmp_path / "quantized.onnx"))
    viewer.switching(lambda: viewer.press("Enter"))

    page.click("#compare-numbers")
    expect(page.locator("#numbers-progress")).to_have_text("Halfway")
    page.click("#numbers-cancel")
    page.click("#numbers-again")
    expect(page.locator("#numbers-first")).to_contain_text("early")
    expect(page.locator("#numbers-worst")).to_contain_text("coarse")
    page.wait_for_function(
        "document.getElementById('graph')._cyreg.cy.nodes('.heat-4').some(n => n.data('name') === 'coarse')"
    )
    assert json.loads(viewer.download("#numbers-exclude").path().read_text())[0] == "coarse"
    assert viewer.download("#numbers-csv").path().read_text().splitlines()[1].startswith("coarse,MatMul,b,b,")

    page.set_input_files("#numbers-inputs", tmp_path / "mine.npz")
    expect(page.locator("#numbers-panel")).to_contain_text("compared on 1 sample.")
    page.locator("#numbers-chart .trace").last.locator(".point").first.click(force=True)
    expect(page.locator("#selection")).to_contain_text("coarse")
    expect(page.locator("#selection")).to_contain_text("Against the other model")


def test_our_own_run_compares_any_step_with_the_model_as_loaded(client):
    test_client = client("residual_block")

    def ask(**wish):
        return test_client.post("/api/runs/home/numbers", json=wish)

    assert ask(step=10**6).status_code == 400
    answer = ask(step=2).json["answer"]
    while answer is None:
        answer = ask().json["answer"]
    assert answer["first"] is None
    keys = {node.key for node in test_client.sessions.get("home").trace.first_nodes}
    assert {row["key"] for row in answer["rows"] if row["op"]} <= keys
    assert len(answer["rows"]) > 5


def test_it_shows_what_an_edit_did_on_samples_with_the_new_names(client):
    inputs = {"image": -np.ones((2, 4), "f")}
    text = "g (float[n,4] x) => (float[n,4] y) { [first] a = Abs(x)  [cut] b = Neg(a)  [last] y = Exp(b) }"
    test_client = client(text, rename="x=image", bypass="cut", inputs=inputs)
    answer, wish = None, {"step": 2}
    while answer is None:
        answer, wish = test_client.post("/api/runs/home/numbers", json=wish).json["answer"], {}
    assert answer["rows"][answer["first"]["row"]]["a"] == "y"


def test_a_comparison_shares_the_weights_of_the_open_model(tmp_path):
    large = parse(
        "g (float[1,2048] x) => (float[1,2048] y) { y = MatMul(x, w) }", weights={"w": (2048, 2048)}
    )
    onnx.save(large, tmp_path / "large.onnx")
    opened = load(tmp_path / "large.onnx", Options())
    ours, theirs = (graph.sorted_nodes()[0].input(1).const for graph in (opened, _again(opened)))
    assert ours is not theirs
    assert ours.raw is theirs.raw is not None
