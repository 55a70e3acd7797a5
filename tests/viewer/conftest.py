"""A real server and a real Chromium. Any script error, or request to another host, fails the test."""

import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from optimizer.engine.options import Options
from tests.harness import parse
from viewer.runs.samples import sample_path
from viewer.runs.sessions import Sessions
from viewer.serving.application import create_app
from viewer.serving.server import Server

PATIENCE = 60_000  # ms; it only ends a test that hangs

expect.set_options(timeout=PATIENCE)


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("browser")


def model_of(source):
    """A path or a model as it is; else a graph in ONNX text, or the name of a sample."""
    if isinstance(source, str):
        return parse(source) if "{" in source else sample_path(source)
    return source


class Viewer:
    """One tab."""

    def __init__(self, page, server=None):
        self.page = page
        self.server = server

    def open(self, url):
        self.page.goto(url)
        return self.finished()

    def finished(self):
        """Waits until the run is done and drawn."""
        self.page.wait_for_selector("#frame[data-finished='true']")
        return self

    def cy(self, expression, argument=None):
        """The value of an expression in `cy`, the Cytoscape instance, and `argument`."""
        script = (
            f"argument => {{ const cy = document.getElementById('graph')._cyreg.cy; return {expression} }}"
        )
        return self.page.evaluate(script, argument)

    def classed(self, name):
        """The names of the nodes on the canvas that have this class, sorted."""
        return sorted(self.cy("cy.nodes('.' + argument).map(n => n.data('name') || n.data('label'))", name))

    @property
    def position(self):
        """(k, n)."""
        return tuple(map(int, self.page.inner_text("#step-position").split(" / ")))

    @property
    def url(self):
        """Asked of the page, because Playwright's `page.url` hears of a change later."""
        return self.page.evaluate("location.href")

    @property
    def is_in_place(self):
        return self.page.get_attribute("#in-place", "aria-pressed") == "true"

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def stop_clock(self):
        """The page's timers now wait for `page.clock.run_for`."""
        self.page.clock.install()
        self.page.clock.pause_at(4e9)

    def click_into(self, field):
        """`field` is a selector or a locator, here and below."""
        field = self.page.locator(field) if isinstance(field, str) else field
        field.click()
        expect(field).to_be_focused()
        return field

    def type(self, field, text):
        """Clicks into the field and types over what it holds. Several lines are pasted."""
        field = self.click_into(field)
        self.press("ControlOrMeta+a", "Delete")
        (self.page.keyboard.insert_text if "\n" in text else self.page.keyboard.type)(text)
        expect(field).to_have_value(text)

    def choose(self, field, text):
        """Opens a dropdown with the mouse, and goes with the keys to the first entry that holds `text`."""
        field = self.page.locator(field) if isinstance(field, str) else field
        entries = field.locator("option:enabled:not([hidden])")
        entries.filter(has_text=text).first.wait_for(state="attached")
        place = [text in entry for entry in entries.all_text_contents()].index(True)
        self.click_into(field)
        self.press("Home", *["ArrowDown"] * place, "Enter")

    def click_node(self, name):
        """With the mouse, on a node or a folded group."""
        point = self.cy(
            "(n => (cy.center(n), n.renderedPosition()))"
            "(cy.nodes().filter(n => (n.data('name') || n.data('label')) === argument)[0])",
            name,
        )
        self.page.locator("#graph").click(position=point)

    def download(self, *selectors):
        """Clicks each in turn, and returns the file that the last one gives."""
        with self.page.expect_download() as waiting:
            for selector in selectors:
                self.page.click(selector)
        return waiting.value

    def switching(self, action):
        """Does something that opens another run, and waits for that."""
        before = self.page.get_attribute("#frame", "data-run")
        action()
        self.page.wait_for_selector(f"#frame[data-finished='true']:not([data-run='{before}'])")


@pytest.fixture(scope="session")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        if not (path or os.path.exists(playwright.chromium.executable_path) or os.environ.get("CI")):
            pytest.skip("no browser: install chromium, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def new_tab(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE)
    faults = []
    own = ("http://127.0.0.1:", "file:", "data:", "blob:")
    context.on("weberror", lambda error: faults.append(error.error.stack or error.error.message))
    context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    context.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
    yield lambda server=None: Viewer(context.new_page(), server)
    context.close()
    assert not faults


@pytest.fixture
def serve():
    running = []

    def start(source=None, **options):
        server = Server(model_of(source), Options.from_user(**options), port=0)
        running.append((server, threading.Thread(target=server.run, daemon=True)))
        running[-1][1].start()
        return server

    yield start
    for server, thread in running:
        server.stop()
        thread.join()


@pytest.fixture
def visit(serve, new_tab):
    def start(source=None, query="", **options):
        server = serve(source, **options)
        return new_tab(server).open(server.url + query.replace("?", "&", 1))

    return start


@pytest.fixture
def client():
    """`client(source, **options)` is a Flask test client whose run is at /api/runs/home."""
    opened = []

    def start(source="residual_block", **options):
        opened.append(sessions := Sessions())
        sessions.open(model_of(source), Options.from_user(**options))
        test_client = create_app(sessions, "secret").server.test_client()
        test_client.environ_base["HTTP_AUTHORIZATION"] = "token secret"
        test_client.sessions = sessions
        return test_client

    yield start
    for sessions in opened:
        sessions.close()
