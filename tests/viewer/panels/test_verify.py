import numpy as np
import onnx
import pytest

from tests.harness import parse
from viewer.runs import background

WRONG_RULE = """
    <domain: "match", opset_import: ["" : 18]>
    careless (x) => (y) { y = Sigmoid(x) }
    <domain: "replace", opset_import: ["" : 18]>
    careless (x) => (y) { y = Tanh(x) }"""
GATED = """g (float[n,9] x) => (float[n,9] y) {
    a = Identity(x)  [gate] b = Sigmoid(a)  c = Identity(b)  y = Mul(c, x) }"""
ODD = "g (float[n] x) => (float[11,13] y) <int64[2] s = {11,13}> { y = Reshape(x, s) }"


@pytest.fixture
def wrong(tmp_path):
    (tmp_path / "wrong.rules").write_text(WRONG_RULE)
    return [tmp_path / "wrong.rules"]


def badge(viewer, status):
    return viewer.page.wait_for_selector(f"#verify-badge[data-status='{status}']")


def test_one_click_leads_from_the_red_badge_to_the_step(visit, wrong, new_tab, tmp_path):
    viewer = visit(GATED, rules=wrong)
    assert badge(viewer, "different").inner_text() == "Outputs differ"
    viewer.page.click("#find-step")
    viewer.page.wait_for_selector("#tensor-scatter .point")
    assert viewer.position[0] == 1
    assert viewer.classed("removed") == ["gate"]
    assert "careless" in viewer.page.inner_text("#culprit")

    viewer.download("#export-more", "#export-page").save_as(tmp_path / "page.html")
    shared = new_tab().open((tmp_path / "page.html").as_uri())
    badge(shared, "different")
    shared.page.click("#find-step")
    assert "careless" in shared.page.inner_text("#culprit")

    viewer.page.bring_to_front()
    viewer.switching(lambda: viewer.page.click("#skip-culprit"))
    badge(viewer, "same")
    assert viewer.page.is_hidden("#find-step")


def test_checks_again_with_another_tolerance(visit, wrong):
    viewer = visit(GATED, rules=wrong)
    badge(viewer, "different").click()
    viewer.type("#tolerance", "100")
    viewer.page.click("#check-again")
    badge(viewer, "same")
    assert viewer.page.inner_text("#output-errors td:last-child") == "100"


def test_a_check_that_cannot_run_says_why_and_takes_an_npz(visit, tmp_path):
    viewer = visit(ODD)
    badge(viewer, "unknown").click()
    assert "Pin input sizes" in viewer.page.inner_text("#verdict")
    (tmp_path / "bad.npz").write_text("no archive")
    viewer.page.set_input_files("#inputs-file", tmp_path / "bad.npz")
    viewer.page.wait_for_selector("#toast:has-text('bad.npz is no .npz')")
    np.savez(tmp_path / "good.npz", x=np.arange(143.0))
    viewer.page.set_input_files("#inputs-file", tmp_path / "good.npz")
    badge(viewer, "same")
    assert "[143]" in viewer.page.inner_text(".runs")


def test_a_model_with_a_huge_tensor_is_checked_only_on_request(visit):
    viewer = visit("""<ir_version: 10, opset_import: ["": 18, "mine": 1]>
        g (float[1] x) => (float[1] y) <int64[2] s = {100000,100000}> {
            z = Expand(x, s)  y = mine.Reduce(z) }""")
    badge(viewer, "waiting").click()
    badge(viewer, "unknown")
    assert "cannot load the original" in viewer.page.inner_text("#verdict")


def test_refuses_a_bad_tolerance(client):
    reply = client().post("/api/runs/home/recheck", json={"tolerance": -1})
    assert reply.status_code == 400 and "tolerance" in reply.json["error"]


def test_work_that_nobody_asks_for_ends_and_can_start_again(client, monkeypatch):
    session = client().sessions.get("home")
    monkeypatch.setattr(background, "_ABANDONED_SECONDS", -1)
    abandoned = background.job(session, "key", lambda job: "cut short" if job.is_set() else "whole")
    assert abandoned.poll() is None
    monkeypatch.undo()
    again = background.job(session, "key", lambda job: "whole")
    assert again is not abandoned and again.poll() == "whole"


# The wrong rule shows only on large inputs, which the drawn ones are not.
CLIPPED = """g (float[4] x, int64 pin) => (float[4] y) <float[4] w = {7654.25, 7655.25, 7656.25, 7657.25}> {
    a = Sub(x, w)  b = Relu(a)  s = Sigmoid(b)  t = Mul(s, b)  p = Cast<to=1>(pin)  y = Min(t, p) }"""


def use_inputs(viewer, path, **arrays):
    np.savez(path, **arrays)
    with viewer.page.expect_file_chooser() as chooser:
        viewer.page.click("text=Use an .npz")
    chooser.value.set_files(path)


def loosen(viewer, tolerance):
    viewer.type("#tolerance", tolerance)
    viewer.switching(lambda: viewer.press("Enter"))


def shared_page(viewer, new_tab, path):
    viewer.page.bring_to_front()
    viewer.download("#export-more", "#export-page").save_as(path)
    return new_tab().open(path.as_uri())


def test_a_red_verdict_on_my_inputs_lasts_and_is_shared_without_them(visit, wrong, new_tab, tmp_path):
    viewer = visit(CLIPPED, rules=wrong)
    badge(viewer, "same").click()
    use_inputs(viewer, tmp_path / "mine.npz", x=np.full(4, 7657.75), pin=np.array(987654321))
    badge(viewer, "different")
    viewer.open(viewer.url)
    assert "mine.npz" in badge(viewer, "different").get_attribute("title")
    viewer.page.click("#find-step")
    viewer.page.wait_for_selector("#tensor-scatter .point")

    badge(shared_page(viewer, new_tab, tmp_path / "page.html"), "different")
    settings = (tmp_path / "page.html").read_text(encoding="utf-8").split('id="settings">')[1].split("</")[0]
    assert "987654321" not in settings and '"spread"' not in settings

    viewer.page.bring_to_front()
    viewer.switching(lambda: viewer.page.click(".check-settings .chip"))
    badge(viewer, "same")


def test_a_tolerance_shows_and_belongs_to_one_run(visit, wrong, new_tab, tmp_path):
    paths = [tmp_path / folder / "m.onnx" for folder in "ab"]
    for path in paths:
        path.parent.mkdir()
        onnx.save(parse(GATED), path)
    viewer = visit(paths[0], rules=wrong)
    badge(viewer, "different")
    other = new_tab().open(viewer.url)
    badge(other, "different").click()
    loosen(other, "100")
    assert badge(other, "same").inner_text() == "Same within 100"
    badge(shared_page(viewer, new_tab, tmp_path / "strict.html"), "different")
    assert (
        badge(shared_page(other, new_tab, tmp_path / "loose.html"), "same").inner_text() == "Same within 100"
    )

    other.page.bring_to_front()
    other.page.click("#open")
    other.type("#model-path", str(paths[1]))
    other.switching(lambda: other.press("Enter"))
    badge(other, "different")


def test_a_check_that_a_new_server_does_not_know_is_said_to_be_gone(visit, serve, wrong):
    viewer = visit(GATED, rules=wrong, tolerance=100)
    badge(viewer, "same").click()
    loosen(viewer, "0.001")
    badge(viewer, "different")
    run = viewer.page.get_attribute("#frame", "data-run")
    viewer.open(f"{serve(GATED, rules=wrong, tolerance=100).url}&run={run}")
    assert "no longer has" in viewer.page.inner_text("#toast")


def test_an_output_that_is_all_nan_is_not_green(visit, tmp_path):
    viewer = visit("g (float[4] x) => (float[4] y, float[4] z) { i = Identity(x)  y = Sqrt(i)  z = Neg(i) }")
    badge(viewer, "same").click()
    use_inputs(viewer, tmp_path / "negative.npz", x=-np.ones(4))
    assert badge(viewer, "unknown").inner_text() == "Not proven"
    assert "not compared" in viewer.page.inner_text("#verdict")
