"""The server's manners: whom it answers, where it listens, and what it keeps."""

import gc
import socket
import subprocess
import sys
import threading
import urllib.request
import weakref
from pathlib import Path

import onnx
import pytest

from optimizer.engine.options import Options
from optimizer.errors import InputError
from viewer.runs import sessions, uploads
from viewer.runs.samples import sample_path
from viewer.serving import server

FEED = "/api/runs/home/feed"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8050", "Origin": "http://127.0.0.1:8050"}, 200),
        ({"Host": "localhost:9000", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example:8050"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1:8050", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1:8050", "Origin": "http://127.0.0.1:3000"}, 403),
        ({"Host": "127.0.0.1:8050", "Origin": "null"}, 403),
        ({"Host": "127.0.0.1:8050", "Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_answers_only_its_own_host_and_origin(client, headers, status):
    assert client().get(FEED, headers=headers).status_code == status


def test_a_port_in_use_gets_the_next_unless_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(server, "FIRST_PORT", port)
        with server.listen(None) as other:
            assert other.getsockname()[1] > port
        with pytest.raises(InputError, match=f"port {port} is in use"):
            server.listen(port)


def test_app_py_serves_until_it_is_stopped_and_refuses_a_bad_model(tmp_path):
    command = [sys.executable, Path(__file__).parents[2] / "app.py", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(word for word in process.stdout.readline().split() if word.startswith("http"))
            assert b"passlens/main" in urllib.request.urlopen(url).read()
        finally:
            process.terminate()
    (tmp_path / "notes.onnx").write_text("no model")
    refused = subprocess.run([*command, tmp_path / "notes.onnx"], capture_output=True, text=True)
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (2, "", 1)


def test_old_runs_are_freed_and_come_back_the_same(client, monkeypatch):
    monkeypatch.setattr(sessions, "IN_USE", 0)
    earlier = set(threading.enumerate())
    web = client("tour")
    web.sessions.get("home").result()
    first = web.get(FEED).json
    graph = weakref.ref(web.sessions.get("home").trace.graph)
    for _ in range(sessions.KEPT_RUNS):
        web.sessions.open(sample_path("attention"), Options()).result()
    for thread in set(threading.enumerate()) - earlier:
        if thread.name.startswith("run "):
            thread.join()
    gc.collect()
    assert graph() is None
    web.sessions.get("home").result()
    assert web.get(FEED).json | {"attempt": ""} == first | {"attempt": ""}


def put(web, files):
    id = web.post("/api/uploads").json["upload"]
    replies = [web.put(f"/api/uploads/{id}", query_string={"name": n}, data=d) for n, d in files.items()]
    return id, replies


@pytest.mark.parametrize("name", ["../model.onnx", "a/b.onnx", "..", "", "a\0b"])
def test_an_upload_stays_in_its_folder(client, name):
    web = client()
    id, (reply,) = put(web, {name: b"x"})
    assert "no plain file name" in reply.json["error"]
    assert not list(web.sessions.uploads.folder(id).iterdir())


def test_an_upload_has_a_limit_over_all_its_files(client, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_LIMIT", 10)
    _, replies = put(client(), {"a.onnx": b"x" * 6, "a.data": b"x" * 6})
    assert [reply.status_code for reply in replies] == [200, 400]


def test_an_uploaded_model_can_name_no_local_file(client, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(sample_path("residual_block")), path, save_as_external_data=True, location="m.data")
    model = onnx.load(path, load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = str(tmp_path / "m.data") if entry.key == "location" else entry.value
    web = client()
    id, _ = put(web, {"m.onnx": model.SerializeToString()})
    run = web.post("/api/runs", json={"upload": id}).json["run"]
    web.sessions.get(run).finished.wait()
    assert "folder" in web.get(f"/api/runs/{run}/feed").json["error"]


def test_old_uploads_are_deleted(client):
    store = client().sessions.uploads
    first = store.folder(store.create())
    for _ in range(uploads.KEPT_UPLOADS):
        assert first.exists()
        store.create()
    assert not first.exists()


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/api/runs", {"sample": "../build"}, "no sample"),
        ("/api/runs", {"upload": "gone"}, "send the files again"),
        ("/api/runs", {"path": " "}, "no model was named"),
        ("/api/runs/home/rerun", {"rules": ["some.rules"]}, "rules"),
        ("/api/runs/home/rerun", {"max_rank": "high"}, "--max-rank"),
        ("/api/runs/home/export", {"step": 99}, "no step 99"),
    ],
)
def test_a_bad_request_gets_its_cause(client, path, body, cause):
    reply = client().post(path, json=body)
    assert reply.status_code == 400
    assert cause in reply.json["error"]
