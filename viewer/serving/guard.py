"""Keeps other web sites out: the server can read local files, so it answers only its own page."""

from __future__ import annotations

from flask import Flask, Response, request

from viewer.serving.login import require_token

OWN_NAMES = ("127.0.0.1", "localhost")

# The browser itself then refuses any request to another host.
_POLICY = (
    "default-src 'self'; script-src 'self' data: 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; frame-ancestors "
)
_NOTEBOOKS = "http://127.0.0.1:* http://localhost:* vscode-webview: vscode-file:"


def guarded_app(token: str, is_embedded: bool) -> Flask:
    """An app that also requires the token. Only an embedded page may be framed, and only by a notebook."""
    server = Flask(__name__, static_folder=None)

    @server.before_request
    def refuse_strangers() -> Response | None:
        host = request.headers.get("Host", "")
        name, _, port = host.partition(":")  # any port, so that `ssh -L` works
        own_host = name.lower() in OWN_NAMES and (not port or port.isdigit())
        own_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
        # A link from elsewhere may open the page, but nothing else.
        own_site = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
        if own_host and own_origin and (own_site or request.path == "/"):
            return None
        return Response("passlens answers only to its own page at 127.0.0.1.\n", 403, mimetype="text/plain")

    @server.after_request
    def restrict(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _POLICY + (_NOTEBOOKS if is_embedded else "'none'")
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    require_token(server, token)
    return server
