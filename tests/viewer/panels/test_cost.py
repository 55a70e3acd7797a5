import csv
from pathlib import Path

from playwright.sync_api import expect

from tests.harness import parse

MODEL = parse(
    """g (float[1,8,8,4] x) => (float[1,8,8,2] y) {
        [before] t = Transpose<perm=[0,3,1,2]>(x)  [conv] c = Conv(t, w)
        [after] u = Transpose<perm=[0,2,3,1]>(c)  [dense] y = MatMul(u, v) }""",
    weights={"w": (6, 4, 1, 1), "v": (6, 2)},
)
MODEL.graph.node[3].name = "=dense"


def test_costs_colour_the_graph_lead_to_nodes_and_are_saved(visit):
    viewer = visit(MODEL)
    page = viewer.page
    page.click("#cost-tab")
    expect(page.locator("#cost-totals")).to_contain_text(f"Multiply-adds{64 * 24 + 64 * 12:,}")
    expect(page.locator("#legend")).to_contain_text("Multiply-adds")
    rows = page.locator("#cost-nodes tbody tr")
    expect(rows).to_have_text(["convConv1,536", "=denseMatMul768"])
    page.locator("#cost-nodes").get_by_role("button", name="Operator").click()
    page.locator("#cost-chart .point").nth(1).click(force=True)  # plotly takes clicks on a cover
    expect(rows).to_have_text(["=denseMatMul768"])
    page.click("#cost-all")
    expect(rows).to_have_count(2)
    rows.first.click()
    expect(page.locator("#selection .node-name")).to_have_text("conv")
    viewer.press("Escape")

    page.locator("#cost-metric").get_by_text("Activations").click()
    expect(page.locator("#legend > span").last).to_have_text("Activations: little1.5 kB")
    page.locator("#cost-metric").get_by_text("Parameters").click()
    expect(rows).to_have_text(["convConv24", "=denseMatMul12"])
    page.click("#cost-measure")
    expect(page.locator("#cost-totals")).to_contain_text("Transposes take")
    expect(page.locator("#legend")).to_contain_text("Time")
    saved = list(csv.DictReader(Path(viewer.download("#cost-save").path()).read_text().splitlines()))
    dense = next(row for row in saved if row["op"] == "MatMul")
    assert (dense["model"], dense["node"], dense["macs"]) == ("before", "'=dense", "768")
    assert float(dense["microseconds"]) >= 0
