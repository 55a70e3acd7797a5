"""Keeps other accounts out: the server reads its owner's files, so each request needs the owner's token."""

from __future__ import annotations

import os
import secrets
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, urlsplit

from flask import Flask, Response, request

_REFUSAL = "passlens needs its token. Open the address that it printed when it started, with ?token=…\n"


def chosen_token() -> str:
    return os.environ.get("PASSLENS_TOKEN") or secrets.token_hex(16)


def require_token(server: Flask, token: str) -> None:
    def is_token(given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), token.encode())

    @server.before_request
    def refuse_others() -> Response | None:
        if any(map(is_token, _offered())):
            return None
        return Response(_REFUSAL, 403, mimetype="text/plain")

    @server.after_request
    def remember(response: Response) -> Response:
        if is_token(request.args.get("token")):
            response.set_cookie(_cookie_name(), token, httponly=True, samesite="Lax")
        response.headers["Referrer-Policy"] = "same-origin"
        return response


def _offered() -> Iterator[str | None]:
    yield request.args.get("token")
    yield request.cookies.get(_cookie_name())
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "token":
        yield credentials.strip()
    # A notebook's frame may be denied cookies. Its requests still name the page's address, with the token.
    yield from parse_qs((request.referrer or "").partition("?")[2]).get("token", ())


def _cookie_name() -> str:
    """All ports of a host share their cookies, and several servers may run."""
    return f"passlens-{urlsplit(request.host_url).port}"


@contextmanager
def browser_at(url: str) -> Iterator[None]:
    """Opens a private file that leads to `url`, since anybody can read a browser's command line."""
    # A browser from a snap, as on Ubuntu, sees the home folder and not the temporary one.
    folder = Path.home() if (Path.home() / "snap").is_dir() else None
    with tempfile.TemporaryDirectory(prefix="passlens-open-", dir=folder) as private:
        page = Path(private, "passlens.html")
        page.touch(0o600)
        page.write_text(
            f'<!DOCTYPE html><meta http-equiv="refresh" content="0; url={escape(url)}">'
            f'<title>passlens</title><a href="{escape(url)}">Open passlens</a>',
            encoding="utf-8",
        )
        Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()
        yield
