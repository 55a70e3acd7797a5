"""The Values tab, from the badge to a tensor's pictures and the shared file."""

import threading

import numpy as np
from playwright.sync_api import expect

from optimizer.analysis.values import survey
from tests.harness import parse

NORM = """g (float[1,3,6,8] x) => (float[1,3,6,8] y) <float k = {300}> {
    [scale] large = Mul(x, k)  same = Identity(large)  [square] s = Mul(same, same)
    [mean] m = ReduceMean(s)  [root] r = Sqrt(m)  [divide] y = Div(large, r) }"""


def test_from_the_badge_to_the_values_and_a_shared_file(visit, new_tab, tmp_path):
    viewer = visit(parse(NORM), target="qnn", passes=["cleanup"])
    page = viewer.page
    expect(page.locator("#verify-badge[data-status=same]")).to_have_text("square overflows")
    page.click("#verify-badge")
    page.click("#show-values")
    expect(page.locator("#values-findings")).to_contain_text("square (Mul) overflows first")
    expect(page.locator("#selection .node-name")).to_have_text("square")
    expect(page.locator("#values-histogram .bars .point").first).to_be_attached()
    marked = "document.getElementById('graph')._cyreg.cy.nodes('.heat-4.lit-bad')"
    page.wait_for_function(f"{marked}.some(n => n.data('name') === 'square')")

    for name, number in (("a", 0.125), ("b", -0.25)):
        np.savez(tmp_path / f"{name}.npz", x=np.linspace(0, number, 144).reshape(1, 3, 6, 8))
    page.set_input_files("#values-inputs", [tmp_path / "a.npz", tmp_path / "b.npz"])
    expect(page.locator("#values-findings")).to_have_text("No tensor overflows float16.")
    expect(page.locator("#values-heading")).to_contain_text("in 2 runs on your inputs")
    expect(page.locator("#verify-badge")).to_have_text("Same outputs")

    viewer.type("#values-filter", "large")
    expect(page.locator("#values-list button")).to_have_count(1)
    page.click("#values-list button")
    expect(page.locator("#values-range")).to_have_text("−75 to 37.5")
    page.click("#values-pictures")
    expect(page.locator("#pictures figcaption b")).to_have_text(["RGB", "0", "1", "2"])
    page.click("#next-sample")
    expect(page.locator("#pictures figcaption").first).to_contain_text("−75 to 0")
    viewer.press("Escape")

    plain = viewer.download("#export-more", "#export-page").path().read_text(encoding="utf-8")
    assert (
        '"histogram"' not in plain
        and "37.5" not in plain.partition('id="settings"')[2].partition("</script>")[0]
    )
    viewer.download("#export-more", "#export-page-values").save_as(tmp_path / "page.html")
    shared = new_tab().open((tmp_path / "page.html").as_uri()).page
    shared.click("#values-tab")
    expect(shared.locator("#values-list")).to_contain_text("−75 to 37.5")


def answer(client, name, **json):
    while (reply := client.post(f"/api/runs/home/{name}", json=json).json).get("answer", 0) is None:
        json |= {"action": "poll"}
    return reply.get("answer", reply)


def test_the_work_can_be_cancelled_and_waits_to_be_started_again(client, monkeypatch):
    gate, opened = threading.Event(), survey._opened
    monkeypatch.setattr(survey, "_opened", lambda model: (gate.wait(), opened(model))[1])
    server = client(parse(NORM))
    assert server.post("/api/runs/home/values", json={"action": "open"}).json["answer"] is None
    assert answer(server, "values", action="cancel") == {"idle": "cancelled"}
    gate.set()
    assert answer(server, "values", action="open") == {"idle": "cancelled"}
    assert "large" in [row["name"] for row in answer(server, "values", action="start")["rows"]]
    assert "reload" in answer(server, "pictures", row=99, sample=0, sheet=0)["error"]


def test_the_shared_check_names_the_node_but_not_its_value(client):
    server = client(parse(NORM), target="qnn", passes=["cleanup"])
    assert answer(server, "verify")["overflow"]["peak"] > 65504
    overflow = server.get("/api/runs/home/checked").json["verdict"]["overflow"]
    assert (overflow["peak"], overflow["sentence"]) == (None, "`square` is the first to overflow float16.")
