"""The page says where the target's compiler will fail."""

from playwright.sync_api import expect

import passlens
from tests.harness import parse
from viewer.page.share import write_html

MODEL = parse("g (float[2,3] x) => (int64[2,?] y) { [act] r = Relu(x)  [find] y = NonZero(r) }")


def test_a_node_that_stops_the_build_is_marked_and_listed(new_tab, tmp_path):
    write_html(passlens.optimize(MODEL, target="rknn"), tmp_path / "page.html")
    viewer = new_tab().open((tmp_path / "page.html").as_uri())
    page = viewer.page
    viewer.click_node("find")
    expect(page.locator("#on-target")).to_contain_text(
        "The model will not build: its sizes depend on the data."
    )
    page.click("#remaining-tab")
    expect(page.locator("#remaining-panel .lead")).to_have_text(["1 node that rknn fails on"])


def test_the_target_tab_says_which_side_will_not_build(visit):
    page = visit("g (float[2,3] x) => (float[2,3] y) { t = Tanh(x)  y = PRelu(x, t) }", target="rknn").page
    page.click("#target-tab")
    expect(page.locator("#original-fails")).to_contain_text("The original will not build")
    expect(page.locator("#result-fails")).to_have_count(0)
