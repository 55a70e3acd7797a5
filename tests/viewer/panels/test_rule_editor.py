"""The rule editor, in a browser."""

from pathlib import Path

import onnx
from playwright.sync_api import expect

import passlens
from tests.harness import assert_same_outputs, parse, random_feeds
from tests.optimizer.passes.rules.writing import SHARE_EXP, SUBTRACT_NEGATED, rule_text

MODEL = """g (float[3] x, float[3] z) => (float[3] y) {
    [neg] n = Neg(z) [add] s = Add(x, n) [shared] m = Neg(s) [near] t = Add(z, m) [mul] y = Mul(t, m) }"""


def editor(visit, text, model=MODEL, **options):
    viewer = visit(model, **options)
    viewer.page.click("#rules-tab")
    viewer.type("#rule-text", text)
    return viewer


def lit(viewer, name, count):
    viewer.page.wait_for_function(
        f"() => document.getElementById('graph')._cyreg.cy.nodes('.{name}').length === {count}"
    )
    return viewer.classed(name)


def test_a_typed_rule_is_drawn_lit_and_applied(visit):
    viewer = editor(visit, SUBTRACT_NEGATED)
    page = viewer.page
    assert lit(viewer, "rule-match", 2) == ["add", "neg"]
    assert viewer.classed("rule-miss") == ["near", "shared"]
    before, after = page.locator("#rule-figure svg").all_text_contents()
    assert "Neg" in before and "Add" in before and "Sub" in after
    page.click(".rule-thumbnail")
    expect(page.locator("dialog")).to_contain_text("Replace Neg and Add with Sub.")
    viewer.press("Escape")
    expect(page.locator(".rule-place.miss")).to_contain_text("m is also used by mul, outside the match")

    viewer.switching(lambda: page.click("#rule-apply"))
    assert viewer.position[0] == 1
    assert viewer.classed("removed") == ["add", "neg"]
    expect(page.locator("#rule-apply")).to_have_text("Applied")
    exported = onnx.load(viewer.download("#export").path())
    assert "Sub" in [node.op_type for node in exported.graph.node]
    assert_same_outputs(parse(MODEL), exported, random_feeds(exported))

    viewer.switching(lambda: page.click("#rule-remove"))
    assert viewer.position == (0, 0)


def test_a_mistake_shows_its_line_as_text_and_blocks_applying(visit):
    viewer = editor(visit, SUBTRACT_NEGATED.replace("Neg(b)", 'Neg("<img src=x>")'))
    page = viewer.page
    expect(page.locator("#rule-status")).to_contain_text(
        "Line 3: in subtract_negated, '<img src=x>' is neither"
    )
    expect(page.locator(".code-line.mistaken")).to_contain_text("n = Neg(")
    expect(page.locator("#rule-apply")).to_be_disabled()
    viewer.type("#rule-text", SUBTRACT_NEGATED)
    expect(page.locator("#rule-apply")).to_be_enabled()
    expect(page.locator(".code-line.mistaken")).to_have_count(0)


def test_rules_that_never_finish_are_named_before_they_are_applied(visit):
    page = editor(visit, rule_text("(a, b) => (y)", "y = Add(a, b)", "y = Add(b, a)")).page
    expect(page.locator("#rule-status")).to_contain_text("mine (my.rules:1) undoes itself")
    expect(page.locator("#rule-apply")).to_be_disabled()


def test_a_rule_that_a_built_in_one_undoes_leaves_the_run_as_it_was(visit):
    undone = rule_text(
        "(a, b) => (y)", "n = Neg(a) y = Add(n, b)", "n = Neg(a) i = Identity(n) y = Add(i, b)"
    )
    viewer = editor(visit, undone)
    page = viewer.page
    run = page.get_attribute("#frame", "data-run")
    expect(page.locator("#rule-apply")).to_be_enabled()
    held = []  # a look for matches finds nothing wrong, and its reply may well come last
    page.route("**/try-rules?", lambda route: held.append(route))
    with page.expect_request("**/try-rules?"):
        viewer.choose("#rule-stage", "in the optimized model")
    page.click("#rule-apply")
    expect(page.locator("#rule-status")).to_contain_text("undo each other")
    for route in held:
        route.continue_()
    expect(page.locator(".rule-editor [aria-busy=true]")).to_have_count(0)
    assert "undo each other" in page.inner_text("#rule-status")
    assert page.get_attribute("#frame", "data-run") == run


def test_looks_in_the_optimized_model(visit):
    hidden = """g (float[3] x, float[3] z) => (float[3] y) {
        [neg] n = Neg(z) i = Identity(n) [add] y = Add(x, i) }"""
    viewer = editor(visit, SUBTRACT_NEGATED, hidden)
    expect(viewer.page.locator("#rule-choice")).to_have_value("subtract_negated")
    expect(viewer.page.locator("#rule-places")).to_contain_text("No match")
    viewer.choose("#rule-stage", "in the optimized model")
    assert lit(viewer, "rule-match", 2) == ["add", "neg"]
    assert viewer.position == (1, 1)


def test_opens_and_saves_a_file_and_keeps_it_over_a_reload(visit, tmp_path):
    (path := tmp_path / "two.rules").write_text(SHARE_EXP + SUBTRACT_NEGATED, "utf-8-sig", newline="\r\n")
    viewer = visit(MODEL)
    page = viewer.page
    page.set_input_files("#rule-file", path)
    viewer.choose("#rule-choice", "subtract_negated")
    assert lit(viewer, "rule-match", 2) == ["add", "neg"]
    saved = viewer.download("#rules-panel >> text=Save")
    assert (saved.suggested_filename, Path(saved.path()).read_text()) == (
        "two.rules",
        SHARE_EXP + SUBTRACT_NEGATED,
    )
    page.reload()
    viewer.finished().page.click("#rules-tab")
    expect(page.locator("#rule-text")).to_have_value(SHARE_EXP + SUBTRACT_NEGATED)


def test_a_dropped_rule_file_is_not_taken_for_a_model(visit):
    page = visit(MODEL).page
    carry = "text => { const d = new DataTransfer(); d.items.add(new File([text], 'a.rules')); return d }"
    page.dispatch_event("#graph", "drop", {"dataTransfer": page.evaluate_handle(carry, SUBTRACT_NEGATED)})
    expect(page.locator("#rule-choice")).to_have_value("subtract_negated")
    expect(page.locator("#toast")).to_have_count(0)


def test_edits_the_file_from_the_command_line_without_writing_to_it(visit, tmp_path):
    (path := tmp_path / "given.rules").write_text(SUBTRACT_NEGATED)
    viewer = visit(MODEL, rules=[path])
    page = viewer.page
    page.click("#rules-tab")
    expect(page.locator("#rule-text")).to_have_value(SUBTRACT_NEGATED)
    viewer.type("#rule-text", SUBTRACT_NEGATED + "# edited\n")
    viewer.switching(lambda: page.click("#rule-apply"))
    assert (viewer.position, path.read_text()) == ((1, 1), SUBTRACT_NEGATED)


def test_every_example_is_a_valid_rule(visit):
    viewer = visit(MODEL)
    page = viewer.page
    page.click("#rules-tab")
    for title in page.locator("#rule-files optgroup option").all_text_contents():
        viewer.choose("#rule-files", title)
        name = page.input_value("#rule-text").splitlines()[2].split()[0]
        expect(page.locator("#rule-choice")).to_have_value(name)
        expect(page.locator("#rule-apply")).to_be_enabled()


def test_steps_of_a_pass_from_python_show_like_any_other(visit):
    @passlens.rule("Mul")
    def swap_for_einsum(node, rewriter):
        """My target has no Mul."""
        rewriter.replace(node, rewriter.add("Einsum", *node.inputs, equation="i,i->i"))

    viewer = visit(MODEL, "?step=1", extra_passes=[passlens.Pass("mine", "", [swap_for_einsum])])
    assert viewer.classed("removed") == ["mul"]
    expect(viewer.page.locator("#frame")).to_contain_text("My target has no Mul.")
