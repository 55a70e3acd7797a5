"""The page as one file that needs no server: the same frame and scripts, with their replies built in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from jinja2.utils import htmlsafe_json_dumps

from optimizer.files.atomic import write_text
from optimizer.run.result import Result
from viewer.page.frame import GRAPH_PROPERTIES, frame
from viewer.page.resources import data_url, head, libraries, panels
from viewer.panels.options import LABELS
from viewer.panels.stepping import whole_feed
from viewer.panels.values import shared_values
from viewer.payloads.redaction import without_weights
from viewer.runs.sessions import Session, Sessions
from viewer.serving.application import plotly_script
from viewer.serving.endpoints import all_endpoints

if TYPE_CHECKING:
    from optimizer.debug.values import Values

_PLACE = ("from", "step", "view", "node")
_POLICY = (
    "default-src 'none'; script-src data: 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'unsafe-inline'; img-src data: blob:"
)


def write_html(
    result: Result, path: str | os.PathLike[str], name: str = "", values: Values | None = None
) -> None:
    """`name` is what the page calls the model. `values` are those of the model as loaded."""
    session = Sessions().adopt(name or result.trace.graph.proto.graph.name or "model", result)
    if values:
        session.memory.values[False] = values
    write_text(path, html_of(session, with_values=values is not None))


def html_of(session: Session, place: Mapping[str, Any] | None = None, with_values: bool = False) -> str:
    """`place` holds the parameters of the URL at which the file opens."""
    replies = {"feed": without_weights(whole_feed(session), session.trace)}
    replies |= {name: each.handler(session) for (_, name), each in all_endpoints().items() if each.offline}
    if with_values and session.memory.values:
        replies["values"] = shared_values(session)
    settings = {"panels": panels(), "labels": LABELS, "replies": replies, "graph": GRAPH_PROPERTIES}
    settings["place"] = urlencode({name: place[name] for name in _PLACE if place and place.get(name)})
    scripts = "\n".join(f'<script src="{data_url(path)}"></script>' for path in libraries().values())
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    return f"""{head(f"{session.name} · passlens", policy)}<body>
{_markup(frame())}
<script type="application/json" id="settings">{htmlsafe_json_dumps(settings, separators=(",", ":"))}</script>
<script type="text/plain" id="plotly-source">{data_url(plotly_script())}</script>
{scripts}
<script type="module">import "passlens/main";</script>
</body>
</html>
"""


def _markup(component: Any) -> str:
    """Dash's HTML components as plain HTML. The script mounts the Cytoscape component itself."""
    if isinstance(component, str):
        return escape(component)
    if isinstance(component, list):
        return "".join(map(_markup, component))
    if component is None or (parts := component.to_plotly_json())["namespace"] != "dash_html_components":
        return ""
    tag, properties = parts["type"].lower(), parts["props"]
    children = _markup(properties.pop("children", None))
    attributes = "".join(
        f' {name.removesuffix("Name")}="{escape(text)}"' for name, text in properties.items()
    )
    return f"<{tag}{attributes}>{children}</{tag}>"
