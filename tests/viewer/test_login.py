"""Only who has the token gets an answer."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from viewer.runs.samples import sample_path

FEED = "/api/runs/home/feed"


@pytest.fixture
def stranger(client):
    web = client()
    del web.environ_base["HTTP_AUTHORIZATION"]
    return web


def test_no_route_answers_without_the_token(stranger):
    for rule in stranger.application.url_map.iter_rules():
        for method in rule.methods:
            reply = stranger.open(re.sub("<[^>]*>", "home", rule.rule), method=method)
            assert (reply.status_code, "Set-Cookie" in reply.headers) == (403, False), rule
    assert stranger.post("/api/runs", json={"path": str(sample_path("tour"))}).status_code == 403
    assert "?token=" in stranger.get("/").text


@pytest.mark.parametrize("given", ["secret", "", "secre", "secrets", "sécret"])
def test_each_way_takes_only_the_right_token(stranger, given):
    replies = [
        stranger.get(FEED, headers={"Authorization": f"token {given}"}),
        stranger.get(FEED, headers={"Referer": f"http://localhost/?step=2&token={given}"}),
        stranger.get(FEED, query_string={"token": given}),
        stranger.get(FEED),  # with the cookie of the last reply
    ]
    assert {reply.status_code for reply in replies} == {200 if given == "secret" else 403}


def test_each_server_has_its_own_token_and_cookie(visit, monkeypatch):
    monkeypatch.delenv("PASSLENS_TOKEN", raising=False)
    first, second = visit("tour"), visit("attention")
    assert urlsplit(first.server.url).query != urlsplit(second.server.url).query
    for viewer in first, second:
        assert viewer.open(viewer.server.url.partition("?")[0] + "?step=1").position[0] == 1


def test_the_page_works_without_cookies(serve, new_tab, monkeypatch):
    monkeypatch.setenv("PASSLENS_TOKEN", 'a b&"ü')
    viewer, refused = new_tab(), []
    viewer.page.on("response", lambda reply: reply.status == 403 and refused.append(reply.url))
    monkeypatch.setattr("flask.Response.set_cookie", lambda *_, **__: None)
    viewer.open(serve("tour").url).press("ArrowRight")
    expect(viewer.page).to_have_url(re.compile("step=1"))
    viewer.page.reload()
    assert viewer.finished().position[0] == 1
    viewer.page.click("#cost-tab")
    viewer.page.wait_for_selector(".js-plotly-plot")
    assert viewer.download("#export").path().stat().st_size
    assert (refused, viewer.page.context.cookies()) == ([], [])


@pytest.mark.skipif(os.name != "posix", reason="file modes and a script as the browser")
def test_the_browser_gets_the_token_from_a_private_file(tmp_path, new_tab):
    script = tmp_path / "browser"
    script.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:]), flush=True)")
    script.chmod(0o755)
    command = [sys.executable, Path(__file__).parents[2] / "app.py", "--port", "0"]
    environment = os.environ | {"BROWSER": str(script), "PASSLENS_TOKEN": "chosen-token"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert "/?token=chosen-token " in process.stdout.readline()
            (argument,) = json.loads(process.stdout.readline())
            file = Path(unquote(urlsplit(argument).path))
            assert "chosen-token" not in argument
            assert file.stat().st_mode & 0o077 == file.parent.stat().st_mode & 0o077 == 0
            viewer = new_tab()
            viewer.page.goto(argument, wait_until="commit")
            assert viewer.finished().position[1] > 0
        finally:
            process.send_signal(signal.SIGTERM)
    assert not file.parent.exists()
