"""What the page can ask of a run: each endpoint answers at `/api/runs/<id>/<name>`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from viewer import panels
from viewer.runs.sessions import Session

Handler = Callable[[Session], Any]
H = TypeVar("H", bound=Handler)


class Endpoint(NamedTuple):
    handler: Handler
    offline: bool


_ENDPOINTS: dict[tuple[str, str], Endpoint] = {}


def endpoint(name: str, method: str = "GET", offline: bool = False) -> Callable[[H], H]:
    """Register a function of a session. The reply of an `offline` one is also put in the HTML file."""

    def register(handler: H) -> H:
        _ENDPOINTS[method, name] = Endpoint(handler, offline)
        return handler

    return register


def panel_modules() -> list[ModuleType]:
    found = pkgutil.iter_modules(panels.__path__, f"{panels.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def all_endpoints() -> dict[tuple[str, str], Endpoint]:
    """By method and name."""
    panel_modules()
    return _ENDPOINTS
