import numpy as np
import pytest

from viewer import background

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
    assert "--input-shape" in viewer.page.inner_text("#verdict")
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
