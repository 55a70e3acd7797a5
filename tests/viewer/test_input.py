"""Every control takes a real mouse and a real keyboard."""

import re

import pytest
from playwright.sync_api import expect

import passlens

TEXT_FIELDS = (
    "input:is(:not([type]), [type=text], [type=search], [type=number]):enabled:visible, textarea:visible"
)
CONTROLS = "button, input, select, textarea, summary, [tabindex='0']"
REACHABLE = f"""() => [...document.querySelectorAll("{CONTROLS}")]
    .filter(each => each.checkVisibility() && !each.disabled && each.tabIndex >= 0)"""


def use_every_field(viewer, area):
    """Returns how many there were."""
    for box in area.locator("[type=checkbox]:not(.switch):visible").all():
        box.set_checked(not box.is_checked())
    for dropdown in area.locator("select:not(#rule-files):visible").all():
        last = dropdown.locator("option").last.text_content()
        viewer.choose(dropdown, last)
        expect(dropdown.locator("option:checked")).to_have_text(last)
    fields = area.locator(TEXT_FIELDS).all()
    for field in fields:
        viewer.type(field, "12")
    return len(fields)


def focused(viewer):
    return viewer.page.locator(":focus")


def test_every_field_takes_clicks_and_keys(visit):
    viewer = visit("shape_arithmetic")
    page = viewer.page
    for opener, least in [("Options", 8), ("Open", 1)]:
        page.get_by_role("button", name=opener, exact=True).click()
        page.get_by_role("dialog").wait_for()
        assert use_every_field(viewer, page.get_by_role("dialog")) >= least
        viewer.press("Escape")
    page.click("#verify-badge[data-status=same]")
    assert use_every_field(viewer, page.locator("#frame")) == 3  # the filter, the search, the tolerance
    page.click("#rules-tab")
    page.wait_for_selector("#rule-stage")
    assert use_every_field(viewer, page.locator("#inspector")) == 1
    assert viewer.position[0] == 0


def test_tab_goes_once_round_the_page_with_each_tab_open(visit):
    viewer = visit("residual_block", "?step=1")
    page = viewer.page
    page.wait_for_selector("#verify-badge[data-status=same]")
    shown = {
        "remaining": "tr.pickable",
        "operators": "tr.pickable",
        "rules": "#rule-stage",
        "outputs": "form",
    }
    for tab in ["step", "remaining", "operators", "remarks", "rules", "outputs"]:
        page.click("#verify-badge" if tab == "outputs" else f"#{tab}-tab")
        page.wait_for_selector(f"#{tab}-panel {shown.get(tab, '*')}")
        page.evaluate(f"""() => {{
            window.missed = new Set(({REACHABLE})());
            window.onkeyup = () => void missed.delete(document.activeElement);
        }}""")
        viewer.press(*["Tab"] * (page.evaluate("missed.size") + 8))  # scrolling boxes are stops too
        missed = page.evaluate("[...missed].filter(each => each.isConnected).map(each => each.outerHTML)")
        assert missed == [], tab


def test_an_open_menu_takes_the_arrow_keys_from_the_graph(visit):
    viewer = visit("residual_block", "?step=1")
    viewer.page.click("#export-more")
    items = viewer.page.get_by_role("menuitem")
    pan = viewer.cy("cy.pan()")
    for key, place in [("ArrowDown", 1), ("End", -1), ("ArrowDown", 0), ("ArrowUp", -1), ("Home", 0)]:
        viewer.press(key, "ArrowRight")
        expect(items.nth(place)).to_be_focused()
    assert (viewer.position[0], viewer.cy("cy.pan()")) == (1, pan)
    viewer.press("Escape")
    expect(viewer.page.locator("#export-more")).to_be_focused()
    viewer.press("ArrowDown")
    expect(items.first).to_be_focused()
    viewer.press(*["ArrowDown"] * items.evaluate_all("all => all.findIndex(e => e.id === 'export-report')"))
    with viewer.page.expect_download() as waiting:
        viewer.press("Space")
    assert waiting.value.suggested_filename.endswith(".json")


def test_a_dialog_from_a_menu_gives_the_focus_back(visit):
    viewer = visit("residual_block")
    viewer.page.click("#model")
    viewer.press("Enter")
    expect(viewer.page.get_by_label("Path of a model")).to_be_focused()
    viewer.press("Escape")
    expect(viewer.page.locator("#model")).to_be_focused()


def test_rows_take_the_arrow_keys_and_enter(visit):
    viewer = visit("residual_block")
    viewer.page.click("#operators-tab")
    rows = viewer.page.locator("#operators-panel tr.pickable")
    rows.first.click()
    viewer.press("ArrowDown", "Enter")
    expect(rows.nth(1)).to_have_class(re.compile("picked"))


def test_the_focus_survives_a_redraw(visit):
    viewer = visit("tour", "?step=1")
    page = viewer.page
    fold = page.locator("#step-list .pass-head button").first
    fold.click()
    for expanded in ["false", "true"]:
        viewer.press("Enter")
        expect(fold).to_have_attribute("aria-expanded", expanded)
    viewer.press("Home", "ArrowRight")
    page.click("#break-on-rule")
    viewer.press("ArrowRight")
    expect(focused(viewer)).to_have_id("break-on-rule")

    switch = page.locator(".switch[value=transposes]")
    page.locator(".pass-head:has([value=transposes]) button").first.click()
    viewer.switching(lambda: viewer.press("Tab", "Space"))
    expect(switch).not_to_be_checked()
    expect(switch).to_be_focused()

    viewer.download("#export")  # disabled while it writes
    expect(focused(viewer)).to_have_id("export")

    page.click("#verify-badge[data-status=same]")
    viewer.type("#tolerance", "0.5")
    viewer.press("Enter")  # the form is gone until the verdict is there
    expect(page.locator("#output-errors")).to_contain_text("0.5")
    expect(focused(viewer)).to_have_id("tolerance")


def test_a_field_that_was_left_does_not_take_the_focus_back(visit):
    viewer = visit("tour")
    viewer.page.click("#verify-badge[data-status=same]")
    viewer.click_into("#tolerance")
    viewer.press("Escape", "ArrowRight")
    viewer.page.emulate_media(color_scheme="dark")  # redraws the form
    viewer.press("ArrowRight")
    assert viewer.position[0] == 2


@pytest.mark.parametrize("typed", ["fuse into conv", "Fuse_into_conv", "into conv"])
def test_the_filter_takes_a_rule_as_the_list_shows_it(visit, typed):
    viewer = visit("everyday_fusions")
    viewer.type("#filter", typed)
    expect(viewer.page.locator("#step-list")).to_contain_text("fuse into conv")


def test_the_header_holds_together_in_a_small_window(visit):
    @passlens.rule("Relu")
    def wrongly(node, rewriter):
        """Turns the badge red, which brings another button."""
        rewriter.replace(node, rewriter.add("Neg", *node.inputs))

    viewer = visit("residual_block", io_layout="nchw", extra_passes=[passlens.Pass("mine", "", [wrongly])])
    page = viewer.page
    page.set_viewport_size({"width": 1024, "height": 700})
    page.wait_for_selector("#find-step")
    page.wait_for_selector("#notices")
    parts = page.locator("#header :is(.brand, button, #totals):visible").all()
    edges = [
        round(x)
        for box in (part.bounding_box() for part in parts)
        for x in (box["x"], box["x"] + box["width"])
    ]
    assert edges == sorted(edges) and edges[-1] <= 1024
    assert page.locator("#model .name").bounding_box()["width"] > 70
    expect(page.locator(".total").first).to_be_in_viewport(ratio=0.9)


def test_totals_that_do_not_fit_leave_their_room_to_the_models_name(visit):
    page = visit("residual_block", target="qnn").page
    expect(page.locator(".total")).to_have_count(5)
    expect(page.locator(".total").nth(2)).to_be_in_viewport(ratio=0.9)
    assert page.locator("#model .name").evaluate("name => name.scrollWidth <= name.clientWidth")
