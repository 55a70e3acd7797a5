"""Sends the head of the page while Dash is being imported, so that browser and server start together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flask import Flask, Response, abort, request, send_file

from viewer.page.resources import head, libraries
from viewer.serving.guard import guarded_app

# One thread makes all routes: Werkzeug compiles them with `ast.parse`, which Python 3.11.5 to 3.11.7
# cannot run in two threads at once.
_BUILDER = ThreadPoolExecutor(1, "building the app")


class HeadStart:
    """A WSGI app in front of the one that `build` makes, whose `/` is the rest of the page."""

    def __init__(self, build: Callable[[], Flask], token: str, is_embedded: bool) -> None:
        self._libraries = libraries()
        self._own = _BUILDER.submit(self._own_app, token, is_embedded).result()
        self.app = _BUILDER.submit(build)

    def _own_app(self, token: str, is_embedded: bool) -> Flask:
        app = guarded_app(token, is_embedded)
        app.add_url_rule("/", view_func=self._page)
        app.add_url_rule("/libraries/<name>.js", view_func=self._library)
        return app

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        is_own = environ["PATH_INFO"] == "/" or environ["PATH_INFO"].startswith("/libraries/")
        return (self._own if is_own else self.app.result())(environ, start_response)

    def _library(self, name: str) -> Response:
        return send_file(self._libraries.get(name) or abort(404), "text/javascript")

    def _page(self) -> Response:
        environ = dict(request.environ)

        def parts() -> Iterator[bytes]:
            yield self._head().encode()
            yield Response.from_app(self.app.result(), environ).get_data()

        return Response(parts(), mimetype="text/html")

    def _head(self) -> str:
        """The libraries come first, so that the browser asks for them at once."""
        scripts = "\n".join(f'<script src="/libraries/{name}.js"></script>' for name in self._libraries)
        return head("passlens", scripts, '<script type="module">import "passlens/main";</script>')
