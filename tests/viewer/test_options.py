"""Running again with other options, and tabs that keep to themselves."""

import threading

import passlens
from viewer.samples import sample_path


def apply_options(viewer, **fields):
    viewer.page.click("#options")
    for name, value in fields.items():
        field = viewer.page.locator(f"#options-form [name={name}]")
        if value is True:
            field.check()
        elif "layout" in name and name != "keep_layout":
            viewer.choose(field, field.locator(f"option[value={value}]").text_content())
        else:
            viewer.type(field, value)
    viewer.switching(lambda: viewer.page.click("#apply-options"))


def transposes_left(viewer):
    viewer.press("End", "a")
    return len(viewer.classed("transpose"))


def test_switching_a_pass_off_leaves_another_tab_alone(visit, new_tab):
    viewer = visit("residual_block")
    other = new_tab().open(viewer.server.url)
    viewer.switching(lambda: viewer.page.click(".switch[value=transposes]"))
    assert transposes_left(viewer) == 6
    assert transposes_left(other.open(other.page.url)) == 2
    assert transposes_left(viewer.open(viewer.page.url)) == 6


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
    switches = dict.fromkeys(["aggressive", "freeze_initializers", "distrust_dim_names", "shape_op"], True)
    texts = {"avoid_ops": "Relu, Gelu", "keep_layout": "skip", "skip_rule": "drop_identity", "skip_step": "2"}
    given = switches | texts | {"layout": "nhwc", "io_layout": "free", "max_rank": "5", "stop_after": "3"}
    apply_options(viewer, **given)
    session = viewer.server.sessions.get(viewer.page.get_attribute("#frame", "data-run"))
    assert session.options == session.options.from_user(**given)
    assert viewer.classed("avoided") == ["relu_1", "relu_2"]


def test_says_what_callers_must_change(visit):
    viewer = visit("residual_block")
    apply_options(viewer, io_layout="nchw")
    viewer.page.click("#notices")
    assert "image is now transpose(old, [0, 3, 1, 2])" in viewer.page.inner_text(".notices")
    shapes = viewer.page.locator(".notices dd").all_inner_texts()
    assert shapes == ["[1, 56, 56, 16]", "[1, 16, 56, 56]"] * 2
    assert transposes_left(viewer) == 0
    assert viewer.cy("cy.nodes('.input').outgoers('edge').data('label')") == "[1, 16, 56, 56]"


def test_pins_sizes_and_goes_back(visit):
    viewer = visit("shape_arithmetic")
    for sizes, shape in [(["2", "7"], "[2, 7, 96]"), (["", ""], "[batch, tokens, 96]")]:
        viewer.page.click("#options")
        for box, size in zip(viewer.page.locator(".pin input:enabled").all(), sizes, strict=True):
            viewer.type(box, size)
        viewer.switching(lambda: viewer.page.click("#apply-options"))
        assert viewer.cy("cy.nodes('.input').outgoers('edge').data('label')") == shape


def test_a_bad_option_is_told_in_the_form_and_the_run_stays(visit):
    viewer = visit("residual_block", "?step=1")
    viewer.page.click("#options")
    viewer.type("[name=skip_rule]", "no_such_rule")
    viewer.page.click("#apply-options")
    viewer.page.wait_for_selector("#options-form .notice:has-text('no_such_rule')")
    assert viewer.position[0] == 1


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
    waiting = passlens.Pass("waiting", "Takes its time.", run=lambda rewriter: go_on.wait(60))
    server = serve("tour", extra_passes=[waiting])
    viewer, other = new_tab(server), new_tab(server)
    for each in (viewer, other):
        each.page.goto(server.url + "?step=2")
        each.page.wait_for_selector("#progress:has-text('waiting')")
    assert len(viewer.classed("transpose")) == 8
    with viewer.page.expect_response("**/cancel?"):
        viewer.page.click("#cancel")
    go_on.set()
    viewer.page.wait_for_selector("#progress:has-text('Cancelled after step 0')")
    steps = len(passlens.optimize(sample_path("tour")).steps)
    other.page.wait_for_selector(f"#step-position:text-is('2 / {steps}')")
