"""The first screen is calm: few controls, each of which says what it is."""

from playwright.sync_api import expect

from tests.viewer.test_ranges import layers


def test_passes_that_did_nothing_share_one_line_and_one_that_is_off_stays_in_view(visit):
    viewer = visit("cancelling_pair")
    page = viewer.page
    switch = page.locator("input.switch[value=layout]")
    expect(page.locator("#idle-passes")).to_contain_text("passes did nothing")
    expect(switch).to_have_count(0)
    page.click("#idle-passes")
    viewer.switching(switch.click)
    expect(page.locator("#step-list .pass.idle .fold:has(.count)")).to_have_text("layoutoff")


def test_few_buttons_outside_the_graph_are_bare_icons(visit):
    page = visit("tour").page
    texts = page.locator(":is(#header, #passes, #controls) button:visible").all_inner_texts()
    assert sum(not text.strip() for text in texts) <= 5


def test_the_timeline_names_a_pass_whole_or_not_at_all(visit):
    model = layers(60, 1)
    model.graph.node.add(op_type="Relu", input=["v0"], output=["unused"])
    page = visit(model).page
    expect(page.locator("#pass-strip span:visible")).to_have_text(["cleanup", "transposes"])
    page.set_viewport_size({"width": 900, "height": 600})
    expect(page.locator("#pass-strip span:visible")).to_have_text(["transposes"])
