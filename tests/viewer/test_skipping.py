from playwright.sync_api import expect

from tests.optimizer.engine.guards.test_skipping import PAIRS


def run_of(viewer):
    return viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run")).result()


def merged(viewer):
    steps = [step for step in run_of(viewer).steps if step.rule == "merge_transposes"]
    return sorted(node.label for step in steps for node in step.removed)


def click(viewer, selector):
    viewer.switching(lambda: viewer.page.click(selector))


def switch(name):
    return f"input.switch[value={name}]"


def test_the_same_rewrite_stays_skipped_through_a_pass_switch_a_reload_and_an_option(visit):
    viewer = visit(PAIRS, "?step=2")
    click(viewer, "#skip-step")
    click(viewer, switch("cleanup"))
    assert merged(viewer) == ["b1", "b2"]
    viewer.page.reload()
    viewer.finished().page.click("#options")
    expect(viewer.page.locator("[name=skip_step]")).to_have_value("1")
    viewer.page.click("[name=passes][value=cleanup]")
    click(viewer, "#apply-options")
    assert merged(viewer) == ["b1", "b2"]

    viewer.page.click("#options")
    expect(viewer.page.locator("[name=skip_step]")).to_have_value("2")
    viewer.type("[name=skip_step]", "")
    click(viewer, "#apply-options")
    assert merged(viewer) == ["a1", "a2", "b1", "b2"]


def test_skipping_an_earlier_step_keeps_a_later_skip(visit):
    viewer = visit(PAIRS, "?step=1", skip_step=3)
    click(viewer, "#skip-step")
    assert merged(viewer) == ["a1", "a2"]


def test_says_when_a_skip_is_gone(visit):
    viewer = visit(PAIRS, skip_step=1)
    viewer.page.click("#idle-passes")
    click(viewer, switch("cleanup"))
    expect(viewer.page.locator("#step-panel .notice")).to_contain_text("skip is gone")
    assert merged(viewer) == ["a1", "a2", "b1", "b2"]
