"""The page begins to load before the server has its app."""

import ast
import threading

from flask import Flask
from werkzeug.test import Client

from viewer.page.resources import libraries
from viewer.serving import application
from viewer.serving.head_start import HeadStart


def test_the_browser_runs_the_libraries_while_the_app_is_built(serve, new_tab, monkeypatch):
    go_on, create_app = threading.Event(), application.create_app
    monkeypatch.setattr(application, "create_app", lambda *given: go_on.wait(120) and create_app(*given))
    viewer, asked = new_tab(), []
    viewer.page.on("request", lambda request: asked.append(request.url))
    try:
        viewer.page.goto(serve("tour").url, wait_until="commit")
        viewer.page.wait_for_function("window.dash_cytoscape", polling=50)
    finally:
        go_on.set()
    viewer.finished().press("ArrowRight")
    assert viewer.position[0] == 1
    assert sum("cytoscape" in url for url in asked if url.startswith("http")) == 1


def test_it_answers_nothing_without_the_token_or_to_another_host():
    front = HeadStart(lambda: Flask(__name__), "secret", is_embedded=False)
    for path in ["/", *(f"/libraries/{name}.js" for name in libraries())]:
        assert Client(front).get(path).status_code == 403
        assert Client(front).get(f"{path}?token=secret", headers={"Host": "example.org"}).status_code == 403
        with Client(front).get(f"{path}?token=secret") as reply:
            assert reply.status_code == 200
    assert Client(front).get("/libraries/unknown.js?token=secret").status_code == 404


def test_one_thread_makes_the_routes_of_all_servers(serve, monkeypatch):
    """Python 3.11.5 to 3.11.7 raise SystemError, now and then, where two threads parse at once."""
    threads, parse = set(), ast.parse

    def watched(*given, **named):
        threads.add(threading.current_thread())
        return parse(*given, **named)

    monkeypatch.setattr(ast, "parse", watched)
    for server in [serve("tour"), serve("tour")]:
        server.front.app.result()
    assert len(threads) == 1
