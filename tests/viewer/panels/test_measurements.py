"""A measurement belongs to a run and to sizes, and its job to the user who asked for it."""

import csv
import threading
from dataclasses import dataclass, field

import onnx
import pytest
from playwright.sync_api import expect

from optimizer.analysis.forecast import forecast_at
from optimizer.debug.compilers import compilation
from optimizer.debug.profile import timing
from optimizer.runtimes import compilers as building
from tests.harness import parse
from viewer.runs import background

CHIP = "Snapdragon 8 Gen 3, float16"
FLIP = "g (float[n,3] x) => (float[3,n] y) { a = Identity(x)  b = Transpose(a)  y = Softmax(b) }"
# The mask must cover past and new tokens, which no declared size tells.
CACHE = """g (float[1,new] x, float[1,past] cache, float[1,total] mask) => (float[1,?] y) {
    all = Concat<axis=1>(cache, x)  y = Mul(all, mask) }"""


@dataclass
class Compiler:
    """Stands in for a vendor's, and builds once `go_on` is set."""

    title: str = "a test compiler"
    target: object = None
    cancel: threading.Event = None
    go_on: threading.Event = field(default_factory=threading.Event)
    built: list = field(default_factory=list)


@pytest.fixture
def compiler(monkeypatch):
    fake = Compiler()

    def find(target, cancel):
        fake.target, fake.cancel = target, cancel
        return fake

    def build(result, snapshot, compiler, sizes, samples):
        job = compiler.cancel
        if snapshot.position == 0:
            fake.built.append(sizes)
        while not (job.is_set() or fake.go_on.wait(0.02)):
            pass
        return compilation.Build(forecast_at(snapshot, result.options.back_end), traffic=sizes["x"][0])

    monkeypatch.setattr(building, "find_compiler", find)
    monkeypatch.setattr(compilation, "_build", build)
    return fake


def compile_at(viewer, size):
    viewer.page.click("#target-tab")
    expect(viewer.page.get_by_label("x, axis 0")).not_to_have_value("")
    viewer.type(viewer.page.get_by_label("x, axis 0"), str(size))
    viewer.page.click("#target-compile")


def rows_of(download):
    return list(csv.DictReader(download.path().read_text(encoding="utf-8").splitlines()))


def test_each_compile_is_its_own_and_every_figure_names_its_sizes(visit, compiler):
    compiler.go_on.set()
    viewer = visit(FLIP, target="qnn")
    page = viewer.page
    for size in (200, 64, 200):
        viewer.open(viewer.url)
        compile_at(viewer, size)
        expect(page.locator("#totals-origin")).to_have_text(f"Measured for qnn ({CHIP}) at x [{size}, 3]")
        expect(page.locator("#target-figures")).to_contain_text(f"traffic{size} bytes")
        expect(page.locator("#target-built-at")).to_contain_text(f"x [{size}, 3]")
    page.click("#remaining-tab")
    expect(page.locator("#remaining-panel .origin")).to_have_text(
        f"Forecast for qnn ({CHIP}) at the nominal sizes x [1, 3]."
    )
    row = rows_of(viewer.download("#remaining-csv"))[0]
    assert (row["source"], row["sizes"]) == (f"forecast for qnn ({CHIP})", "the nominal sizes x [1, 3]")
    assert row["run"] == page.get_attribute("#frame", "data-run")


def test_a_compile_outlasts_its_tab_and_a_reload_and_a_cancelled_one_stays_so(visit, compiler, monkeypatch):
    viewer = visit(FLIP, target="qnn")
    page = viewer.page
    compile_at(viewer, 5)
    page.click("#target-build-cancel")
    expect(page.locator("#target-build-cancel")).to_be_hidden()
    assert compiler.cancel.is_set()
    page.click("#step-tab")
    compile_at(viewer, 7)
    expect(page.locator("#target-build")).to_contain_text("Compiling")
    monkeypatch.setattr(background, "_ABANDONED_SECONDS", -1)
    page.click("#step-tab")
    assert not compiler.cancel.is_set()
    monkeypatch.setattr(background, "_ABANDONED_SECONDS", 10)
    viewer.open(viewer.url)
    expect(page.locator("#totals-origin .spinner")).to_be_visible()
    compiler.go_on.set()
    expect(page.locator("#totals-origin")).to_have_text(f"Measured for qnn ({CHIP}) at x [7, 3]")
    page.click("#target-tab")
    expect(page.locator("#target-verdict")).to_be_visible()
    expect(page.get_by_label("x, axis 0")).to_have_value("7")
    assert [sizes["x"][0] for sizes in compiler.built] in ([5, 7], [7])


def test_sizes_come_from_the_check_and_those_that_the_original_rejects_are_refused(visit, compiler):
    compiler.go_on.set()
    viewer = visit(CACHE, target="qnn")
    page = viewer.page
    page.click("#target-tab")
    boxes = [page.get_by_label(f"{name}, axis 1") for name in ("x", "cache", "mask")]
    expect(boxes[2]).not_to_have_value("")
    new, past, total = (int(box.input_value()) for box in boxes)
    assert new + past == total
    viewer.type(boxes[2], str(total + 1))
    page.click("#target-compile")
    expect(page.locator("#target-panel .notice.bad")).to_contain_text("does not run at these sizes")
    assert not compiler.built
    page.get_by_role("button", name="Use the sizes of the check").click()
    viewer.switching(lambda: page.click("#target-pin"))
    mask = onnx.load(viewer.download("#export").path()).graph.input[2]
    assert mask.type.tensor_type.shape.dim[1].dim_value == total


def test_options_refuse_pins_at_which_only_a_run_fails(visit):
    viewer = visit("g (float[n] x) => (float[1] y) <int64[1] at = {4}> { y = Gather(x, at) }")
    page = viewer.page
    page.set_viewport_size({"width": 1024, "height": 600})
    page.click("#options")
    expect(page.locator("#apply-options")).to_be_in_viewport(ratio=1)
    viewer.type(page.get_by_label("x, axis 0"), "3")
    viewer.press("Enter")
    alert = page.get_by_role("dialog").get_by_role("alert")
    expect(alert).to_contain_text("does not run at these sizes")
    expect(alert).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Use the sizes of the check").click()
    viewer.switching(lambda: page.click("#apply-options"))


def test_time_is_measured_again_after_a_reload_and_counted_at_the_same_sizes(visit, monkeypatch):
    profiles, real = [], timing.profile
    monkeypatch.setattr(timing, "profile", lambda *given: profiles.append(real(*given)) or profiles[-1])
    viewer = visit(CACHE)
    page = viewer.page
    for _ in range(2):
        viewer.open(viewer.url)
        page.click("#cost-tab")
        page.click("#cost-measure")
        expect(page.locator("#cost-panel .work")).to_be_visible()
        expect(page.locator("#cost-panel .work")).to_be_hidden()
    assert len(profiles) == 2
    total = profiles[-1].shapes["mask"][1]
    expect(page.locator("#cost-totals")).to_contain_text(f"mask [1, {total}]")
    row = next(row for row in rows_of(viewer.download("#cost-save")) if row["op"] == "Concat")
    assert int(row["output_bytes"]) == 4 * total and f"mask [1, {total}]" in row["sizes"]


def test_activations_behind_an_unknown_operator_are_unknown(visit):
    model = parse(
        "g (float[2,2,2,2] x) => (float[?,?,?,?] y) { a = Relu(x)  y = Transpose<perm=[0,2,3,1]>(a) }"
    )
    model.graph.node[0].domain = "acme"
    model.opset_import.add(domain="acme", version=1)
    viewer = visit(model)
    viewer.page.click("#cost-tab")
    expect(viewer.page.locator("#cost-totals")).to_contain_text("Peak activationsunknownunknown")
    viewer.page.locator("#cost-metric").get_by_text("Activations").click()
    expect(viewer.page.locator("#cost-nodes")).to_contain_text("Unknown for 2 nodes.")
    assert {row["output_bytes"] for row in rows_of(viewer.download("#cost-save"))} == {""}
