"""Panels that are written in Python alone, and the bridge between their callbacks and the page."""

import importlib
import re
import sys
from pathlib import Path

import pytest
from dash import Input, Output
from playwright.sync_api import expect

import viewer.panels as folder
from viewer.serving import application
from viewer.serving.application import create_app

MANUAL = (Path(__file__).parents[2] / "viewer" / "README.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"## A panel in Python.*?```python\n(.*?)```", MANUAL, re.S)[1]

ACTING = """
import threading
from dataclasses import replace

import pandas as pd
import plotly.express as px
from dash import Input, Output, html

from optimizer.errors import InputError
from viewer import bridge
from viewer.components import chart, table
from viewer.panel import Panel

go_on = threading.Event()
panel = Panel("mine", "Mine", lambda: [
    *(html.Button(name, id=f"mine-{name}") for name in "visit rerun fail measure heat kinds".split()),
    html.Div(id="mine-selected"), html.Div(id="mine-answer"),
])

@panel.callback(Output("mine-selected", "children"), panel.selection)
def selected(session, node):
    frame = pd.DataFrame({"name": [node["name"] if node else "nothing"], "size": [1]})
    return [table(frame), chart(px.bar(frame, x="name", y="size"))]

@panel.callback(Input("mine-visit", "n_clicks"))
def visit(session, _):
    bridge.go_to(2)
    bridge.select(next(node.key for node in session.trace.first_nodes if node.label == "relu_1"))

@panel.callback(Input("mine-rerun", "n_clicks"))
def rerun(session, _):
    bridge.open_run(session.rerun(replace(session.options, stop_after=1)), step=1)

@panel.callback(Input("mine-fail", "n_clicks"))
def fail(session, _):
    raise InputError("no such compiler")

@panel.callback(Input("mine-heat", "n_clicks"))
def heat(session, _):
    marks = {node.key: 1000 if node.op == "Conv" else 1 for node in session.trace.first_nodes}
    bridge.overlay(marks, "Work", "MAC")

@panel.callback(Input("mine-kinds", "n_clicks"))
def kinds(session, _):
    bridge.overlay({node.key: "layer" for node in session.trace.first_nodes if node.op == "Conv"}, "Kind")

@panel.slow_callback(Output("mine-answer", "children"), Input("mine-measure", "n_clicks"))
def measure(session, job, _):
    job.progress = "half way"
    go_on.wait(60)
    return f"{len(session.result().steps)} steps"
"""


@pytest.fixture
def add_panel(tmp_path, monkeypatch):
    def add(code):
        (tmp_path / "mine.py").write_text(code, encoding="utf-8")
        monkeypatch.setattr(folder, "__path__", [*folder.__path__, str(tmp_path)])
        return importlib.import_module("viewer.panels.mine")

    yield add
    del sys.modules["viewer.panels.mine"]


def test_the_panel_of_the_manual_works_and_rests_while_hidden(add_panel, serve, new_tab):
    add_panel(EXAMPLE)
    viewer = new_tab(serve("tour"))
    page, asked = viewer.page, []
    page.on(
        "request", lambda request: re.search("_dash-update|async-", request.url) and asked.append(request)
    )
    viewer.open(viewer.server.url).press("ArrowRight", "End")
    page.wait_for_selector("#verify-badge[data-status=same]")
    assert not asked

    page.get_by_role("tab", name="Added").click()
    added = [node for step in viewer.server.sessions.get("home").result().steps for node in step.added]
    rows = page.locator("#added-panel tbody tr")
    expect(rows).to_have_count(len(added))
    expect(page.locator("#added-panel .ytick")).to_have_count(len({node.op for node in added}))
    assert viewer.classed("lit")
    page.locator("#added-panel").get_by_role("button", name="Operator").click()
    expect(rows.locator("td:first-child")).to_have_text(sorted(node.op for node in added))
    rows.filter(has_text="Transpose").first.click()
    expect(page.locator("#selection h2")).to_have_text("Transpose")
    assert len(viewer.download("#added-save").path().read_text().splitlines()) == len(added) + 1
    viewer.press("Home")
    expect(rows).to_have_count(0)

    page.click("#step-tab")
    asked.clear()
    viewer.press("End")
    page.click("#options")
    page.get_by_role("dialog").wait_for()
    assert len(asked) == 1 and not viewer.classed("lit")


def test_callbacks_act_on_the_page(add_panel, visit):
    module = add_panel(ACTING)
    viewer = visit("residual_block")
    page = viewer.page
    page.click("#mine-tab")
    page.click("#mine-visit")
    expect(page.locator("#mine-selected td").first).to_have_text("relu_1")
    assert viewer.position[0] == 2
    page.click("#mine-fail")
    expect(page.locator("#toast")).to_have_text("no such compiler")
    page.click("#mine-measure")
    expect(page.locator("#mine-panel [role=status]")).to_have_text("half way")
    module.go_on.set()
    expect(page.locator("#mine-answer")).to_have_text(f"{viewer.position[1]} steps")
    viewer.switching(lambda: page.click("#mine-rerun"))
    assert viewer.position == (1, 1)
    expect(page.locator("#mine-answer")).to_have_text("")
    page.click("#mine-measure")
    expect(page.locator("#mine-answer")).to_have_text("1 steps")


def test_an_overlay_colours_nodes_and_sums_up_on_folded_groups(add_panel, visit):
    add_panel(ACTING)
    viewer = visit("tf2onnx_unet_raw")
    page = viewer.page
    convs = sum(node.op == "Conv" for node in viewer.server.sessions.get("home").trace.first_nodes)
    page.click("#mine-tab")
    page.click("#view-menu")
    page.click("#fold-all")
    page.click("#mine-kinds")
    expect(page.locator("#legend")).to_contain_text("Kindlayer")
    picture = viewer.download("#export-more", "#export-svg").path().read_text(encoding="utf-8")
    _legend, *tags = re.findall(r">layer(?: × (\d+))?<", picture)
    assert sum(int(number or 1) for number in tags) == convs
    page.click("#view-menu")
    page.click("#unfold-all")
    page.click("#mine-heat")
    expect(page.locator("#legend")).to_contain_text("1K MAC")
    assert viewer.cy("cy.nodes('.heat-4').map(n => n.data('op'))") == ["Conv"] * convs
    page.click("#step-tab")
    assert not viewer.classed("heat-4")


def test_a_name_stays_text_in_a_table_a_chart_and_options(add_panel, visit):
    add_panel(ACTING)
    name = "<b>x</b>"
    viewer = visit(f'g (float[n] "{name}") => (float[n] y) {{ y = Relu("{name}") }}')
    viewer.page.click("#mine-tab")
    viewer.click_node(name)
    expect(viewer.page.locator("#mine-selected td").first).to_have_text(name)
    expect(viewer.page.locator("#mine-selected .xtick")).to_have_text(name)
    viewer.page.click("#options")
    expect(viewer.page.locator(".pin code")).to_have_text(name)


def test_a_plain_callback_hears_of_a_tap_and_the_step(visit, monkeypatch):
    def with_callback(*arguments):
        app = create_app(*arguments)
        inputs = Input("graph", "tapNodeData"), Input("page-step", "data")
        app.callback(Output("dialog-host", "title"), *inputs)(lambda node, k: node and f"{node['name']} {k}")
        return app

    monkeypatch.setattr(application, "create_app", with_callback)
    viewer = visit("residual_block")
    looks = "cy.nodes().map(n => [n.id(), n.position(), n.style('shape'), cy.zoom()])"
    before = viewer.cy(looks)
    viewer.click_node("relu_1")
    expect(viewer.page.locator("#dialog-host")).to_have_attribute("title", "relu_1 0")
    assert viewer.cy(looks) == before
    viewer.press("ArrowRight")
    expect(viewer.page.locator("#dialog-host")).to_have_attribute("title", "relu_1 1")


@pytest.mark.parametrize(("origin", "status"), [("http://localhost", 200), ("http://example.com", 403)])
def test_callbacks_answer_only_the_page(client, origin, status):
    call = {
        "output": "dialog-host.children",
        "outputs": {"id": "dialog-host", "property": "children"},
        "inputs": [{"id": "options-asked", "property": "data", "value": {"run": "home"}}],
    }
    reply = client().post("/_dash-update-component", json=call, headers={"Origin": origin})
    assert (reply.status_code, "Aggressive" in reply.text) == (status, status == 200)
