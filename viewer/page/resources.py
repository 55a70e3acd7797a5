"""Where the page's files are, and the names by which its scripts import each other."""

from __future__ import annotations

import base64
import json
from html import escape
from importlib.util import find_spec
from pathlib import Path


def _folder(name: str) -> Path:
    """In a wheel the folder is inside `viewer`; in a checkout, beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


ASSETS = _folder("assets")
SAMPLES = _folder("sample_models")


def modules() -> dict[str, Path]:
    """Every script by its name in the import map, such as `passlens/graph/scene`."""
    root = ASSETS / "js"
    return {
        f"passlens/{path.relative_to(root).with_suffix('').as_posix()}": path
        for path in sorted(root.rglob("*.js"))
    }


def libraries() -> dict[str, Path]:
    """The Cytoscape component and what it builds on, by name, found without importing Dash."""
    bundled = _package("dash") / "deps"
    versions = {"polyfill": "*", "react": "18.*", "react-dom": "18.*", "prop-types": "*"}
    found = {name: max(bundled.glob(f"{name}@{version}.min.js")) for name, version in versions.items()}
    return found | {"dash_cytoscape": _package("dash_cytoscape") / "dash_cytoscape.min.js"}


def _package(name: str) -> Path:
    spec = find_spec(name)
    if not (spec and spec.origin):
        raise ModuleNotFoundError(f"No module named {name!r}")
    return Path(spec.origin).parent


def data_url(path: Path, kind: str = "text/javascript", source: str = "") -> str:
    """`source` is the name of a script in stack traces and the browser's tools."""
    content = path.read_bytes() + (f"\n//# sourceURL={source}.js".encode() if source else b"")
    return f"data:{kind};charset=utf-8;base64,{base64.b64encode(content).decode()}"


def panels() -> list[str]:
    return [name for name in modules() if name.startswith("passlens/panels/")]


def head(title: str, first: str, last: str = "") -> str:
    """The page up to its body. `first` and `last` are markup to put before and after the inlined files.

    Scripts are inlined because a request for each would delay the first picture, and the icon because
    Chromium would fetch it again at every step, as the address changes.
    """
    sheets = (path.read_text(encoding="utf-8") for path in sorted((ASSETS / "css").glob("*.css")))
    imports = {name: data_url(path, source=name) for name, path in modules().items()}
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
{first}
<link rel="icon" href="{data_url(ASSETS / "logo.svg", "image/svg+xml")}">
<style>{"".join(sheets)}</style>
<script type="importmap">{json.dumps({"imports": imports})}</script>
{last}
</head>
"""
