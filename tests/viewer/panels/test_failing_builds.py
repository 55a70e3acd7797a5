"""The page says where the target's compiler will fail."""

from playwright.sync_api import expect

import passlens
from tests.harness import parse
from viewer.share import write_html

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
