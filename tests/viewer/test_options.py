"""Running again with other options, and tabs that keep to themselves."""

import dataclasses
import re
import threading

import pytest
from playwright.sync_api import expect

import passlens
from optimizer.engine.options import TABLE, Options
from viewer.panels.options import rerun_with
from viewer.runs.samples import sample_path
from viewer.runs.sessions import Sessions


def submit_options(viewer, fields):
    """By their labels. True ticks a box, and a list names the entry of a dropdown."""
    viewer.page.get_by_role("button", name=re.compile("^Options")).click()
    form = viewer.page.get_by_role("dialog")
    for label, value in fields.items():
        field = form.get_by_label(re.compile(f"^{label}"))
        if value is True:
            field.click()
        elif isinstance(value, list):
            viewer.choose(field, *value)
        else:
            viewer.type(field, value)
    form.get_by_role("button", name="Run again").click()
    return form


def apply_options(viewer, fields):
    viewer.switching(lambda: submit_options(viewer, fields))


def transposes_left(viewer):
    viewer.press("End", "a")
    return len(viewer.classed("transpose"))


def test_switching_a_pass_off_leaves_another_tab_alone(visit, new_tab):
    viewer = visit("residual_block")
    other = new_tab().open(viewer.server.url)
    viewer.switching(lambda: viewer.page.click(".switch[value=transposes]"))
    assert transposes_left(viewer) == 6
    assert transposes_left(other.open(other.url)) == 2
    assert transposes_left(viewer.open(viewer.url)) == 6


def test_back_and_forward_go_between_runs_and_keep_their_steps(visit):
    viewer = visit("residual_block")
    viewer.press("ArrowRight", "ArrowRight")
    first = viewer.position
    viewer.switching(lambda: viewer.page.click(".switch[value=transposes]"))
    second = viewer.position
    viewer.switching(viewer.page.go_back)
    assert viewer.position == first != second
    viewer.switching(viewer.page.go_forward)
    assert viewer.position == second


def test_every_field_reaches_the_run(visit):
    viewer = visit("residual_block")
    fields = [
        ("Aggressive", True, "aggressive", True),
        ("Freeze initializers", True, "freeze_initializers", True),
        ("Trust dimension names", True, "trust_dim_names", True),
        ("Shape operator", True, "shape_op", True),
        ("Operators to avoid", "Relu, Gelu", "avoid_ops", ["Relu", "Gelu"]),
        ("Keep the layout of", "skip", "keep_layout", ["skip"]),
        ("Skip rules", "drop_identity", "skip_rule", ["drop_identity"]),
        ("Skip steps", "2", "skip_step", [2]),
        ("Back end", ["channels-last"], "layout", "nhwc"),
        ("Inputs and outputs", ["whichever is cheapest"], "io_layout", "free"),
        ("Highest rank", "5", "max_rank", 5),
        ("Stop after step", "3", "stop_after", 3),
    ]
    apply_options(viewer, {label: typed for label, typed, _, _ in fields})
    session = viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run"))
    assert session.options == Options.from_user(**{name: value for _, _, name, value in fields})
    assert viewer.classed("avoided") == ["relu_1", "relu_2"]


def test_says_what_callers_must_change(visit):
    viewer = visit("residual_block")
    apply_options(viewer, {"Inputs and outputs": ["NCHW"]})
    viewer.page.click("#notices")
    assert "image is now transpose(old, [0, 3, 1, 2])" in viewer.page.inner_text(".notices")
    shapes = viewer.page.locator(".notices dd").all_inner_texts()
    assert shapes == ["[1, 56, 56, 16]", "[1, 16, 56, 56]"] * 2
    assert transposes_left(viewer) == 0
    assert viewer.cy("cy.nodes('.input').outgoers('edge').data('label')") == "[1, 16, 56, 56]"


def test_pins_some_sizes_then_all_and_goes_back(visit):
    viewer = visit("g (float[batch,tokens,96] x) => (float[batch,tokens,96] y) { y = Relu(x) }")
    for fields, shape in [
        ({"x, axis 1": "7"}, "[batch, 7, 96]"),
        ({"x, axis 0": "2"}, "[2, 7, 96]"),
        ({"x, axis 0": "", "x, axis 1": ""}, "[batch, tokens, 96]"),
    ]:
        apply_options(viewer, fields)
        assert viewer.cy("cy.nodes('.input').outgoers('edge').data('label')") == shape


def test_reset_empties_the_pinned_sizes(visit):
    page = visit("g (float[n] x) => (float[n] y) { y = Relu(x) }", input_shape={"x": [5]}).page
    page.click("#options")
    expect(page.get_by_label("x, axis 0")).to_have_value("5")
    page.get_by_role("button", name="Reset to defaults").click()
    expect(page.get_by_label("x, axis 0")).to_have_value("")


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"Skip rules": "no_such_rule"}, "no_such_rule"), ({"Highest rank": "high"}, "“Highest rank” takes a")],
)
def test_a_bad_option_is_told_in_the_form_and_the_run_stays(visit, fields, message):
    viewer = visit("residual_block", "?step=1")
    expect(submit_options(viewer, fields).get_by_role("alert")).to_contain_text(message)
    assert viewer.position[0] == 1


def test_messages_name_controls_that_exist_and_no_flags(visit):
    page = visit("shape_arithmetic").page
    reworded = "async text => (await import('passlens/dom')).prose(text).textContent"
    page.click("#options")
    shown = page.get_by_role("dialog").text_content() + " ".join(page.get_by_role("tab").all_text_contents())
    for name in {field.name for field in dataclasses.fields(Options)} - {
        "distrust_dim_names",  # the default, which no message asks for
        "extra_passes",
        "inputs",
        "tolerance",
    }:
        label = page.evaluate(reworded, f"--{name.replace('_', '-')}")
        assert label.strip("“”") in shown
    assert page.evaluate(reworded, "`--aggressive` differs; give --tolerance 0.1 or real --inputs") == (
        "--aggressive differs; set “Tolerance” to 0.1 or real inputs with “Use an .npz”"
    )


def test_skips_a_step_and_a_rule(visit):
    viewer = visit("everyday_fusions", "?step=99")
    last = viewer.position[1]
    assert viewer.classed("removed") == ["pad"]
    viewer.switching(lambda: viewer.page.click("#skip-step"))
    assert viewer.position == (last - 1, last - 1)
    assert "pad" in viewer.classed("op")
    rule = viewer.page.inner_text(".rule code")
    viewer.switching(lambda: viewer.page.click("#skip-rule"))
    session = viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run"))
    assert rule not in {step.rule for step in session.result().steps}


def test_shows_the_graph_while_passes_run_and_cancels_for_one_tab_only(serve, new_tab):
    go_on = threading.Event()
    waiting = passlens.Pass("waiting", "Takes its time.", run=lambda rewriter: go_on.wait())
    server = serve("tour", extra_passes=[waiting])
    viewer, other = new_tab(server), new_tab(server)
    for each in (viewer, other):
        each.page.goto(server.url + "&step=2")
        each.page.wait_for_selector("#progress:has-text('waiting')")
    assert len(viewer.classed("transpose")) == 8
    with viewer.page.expect_response("**/cancel?"):
        viewer.page.click("#cancel")
    go_on.set()
    viewer.page.wait_for_selector("#progress:has-text('Cancelled after step 0')")
    steps = len(passlens.optimize(sample_path("tour")).steps)
    other.page.wait_for_selector(f"#step-position:text-is('2 / {steps}')")


def test_a_new_row_of_the_table_gets_a_field(visit, monkeypatch):
    row = TABLE["tolerance"]._replace(kind="text", group="Novelties")
    monkeypatch.setitem(TABLE, "tolerance", row)
    viewer = visit("residual_block")
    apply_options(viewer, {"Tolerance": "0.25"})
    session = viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run"))
    assert session.options.tolerance == 0.25
    expect(viewer.page.locator("#options")).to_have_attribute("title", "Tolerance")


def test_the_form_by_keys_with_reset_and_without_a_server(visit):
    text = "g (float[n,2] a, float[n,2] b) => (float[n,2] y) { y = Add(a, b) }"
    viewer = visit(text, aggressive=True, io_layout="free")
    page = viewer.page
    page.click("#options")
    expect(page.get_by_label("Inputs and outputs")).to_have_value("free")
    page.get_by_role("button", name="Reset to defaults").click()
    viewer.type(page.get_by_label("a, axis 0"), "3")
    expect(page.get_by_label("b, axis 0")).to_have_value("3")
    viewer.switching(lambda: viewer.press("Enter"))
    session = viewer.server.sessions.get(page.get_attribute("#frame", "data-run"))
    assert session.options == Options(input_shape={"a": (3, 2), "b": (3, 2)})
    expect(page.locator("#options")).to_be_focused()

    viewer.press("Enter")
    viewer.click_into(page.get_by_label("Skip rules"))
    page.route(re.compile("_dash-update"), lambda route: route.abort())
    viewer.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("does not answer")
    expect(page.locator("#apply-options")).to_be_enabled()
    viewer.press("Escape")
    expect(page.locator("#options")).to_be_focused()


def test_a_target_of_ones_own_stays_as_it_was_read_and_the_page_can_name_no_file(visit, tmp_path):
    path = tmp_path / "npu.toml"
    path.write_text("lacks = 'Relu'")
    viewer = visit("residual_block", target=path)
    path.write_text("no longer TOML")
    apply_options(viewer, {"Aggressive": True})
    viewer.page.get_by_role("button", name=re.compile("^Options")).click()
    expect(viewer.page.get_by_role("dialog").get_by_label(re.compile("^Target"))).to_have_value("npu.toml")

    sessions = Sessions()
    try:
        with pytest.raises(passlens.InputError, match="there is no target"):
            rerun_with(sessions.open(sample_path("residual_block"), Options()), {"target": str(path)})
    finally:
        sessions.close()
