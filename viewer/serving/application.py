"""The Dash app."""

from __future__ import annotations

import mimetypes
import os
import re
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

from dash import Dash, html
from flask import Response, send_file
from flask.json.provider import DefaultJSONProvider
from jinja2.utils import htmlsafe_json_dumps

from viewer import bridge
from viewer.forms import options as options_form
from viewer.page.frame import frame
from viewer.page.resources import ASSETS, libraries, panels
from viewer.panel import Panel, all_panels
from viewer.panels.options import LABELS
from viewer.runs.samples import catalogue
from viewer.runs.sessions import Sessions
from viewer.runs.uploads import UPLOAD_LIMIT
from viewer.serving.api import api
from viewer.serving.guard import guarded_app

# head_start.py has sent the head of the page before this.
_INDEX = """<body>
SETTINGS
{%app_entry%}
<footer>{%config%}{%scripts%}{%renderer%}</footer>
</body>
</html>
"""


class _Dash(Dash):
    def interpolate_index(self, *parts: Any, **named: Any) -> str:
        """Leaves out the script tags of the libraries that the head has loaded already."""
        loaded = rf'<script src="[^"]*/({"|".join(libraries())})[@.][^"/]*"></script>'
        return re.sub(loaded, "", super().interpolate_index(*parts, **named))


class _Json(DefaultJSONProvider):
    sort_keys = False


def plotly_script() -> Path:
    return Path(str(files("plotly") / "package_data" / "plotly.min.js"))


def create_app(sessions: Sessions, token: str, is_embedded: bool = False) -> Dash:
    # Windows' registry can map these to text/plain, which browsers refuse to run or apply.
    for suffix, kind in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(kind, suffix)
    server = guarded_app(token, is_embedded)
    server.json = _Json(server)
    server.extensions["sessions"] = sessions
    server.register_blueprint(api(sessions))

    @server.get("/plotly.min.js")
    def plotly() -> Response:
        return send_file(plotly_script(), max_age=3600)

    tabs = all_panels()
    app = _Dash(
        __name__,
        server=False,
        title="passlens",
        update_title="",
        assets_folder=str(ASSETS),
        include_assets_files=False,  # they are inlined, since a request for each would delay the page
        index_string=_INDEX.replace("SETTINGS", _settings(tabs)),
        add_log_handler=False,
        suppress_callback_exceptions=True,  # panels and forms join the layout when they are shown
        on_error=bridge.complain,
    )
    app.layout = html.Div([frame([tab.body() for tab in tabs]), *bridge.stores()])
    bridge.connect(app)
    options_form.connect(app)
    for tab in tabs:
        tab.connect(app)
    app.init_app(server)
    return app


def _settings(tabs: list[Panel]) -> str:
    settings = {
        "panels": panels(),
        "tabs": [each.tab for each in tabs],
        "labels": LABELS,
        "samples": catalogue(),
        "uploadLimit": UPLOAD_LIMIT,
        "temporary": os.path.join(os.path.realpath(tempfile.gettempdir()), ""),
    }
    return f'<script type="application/json" id="settings">{htmlsafe_json_dumps(settings)}</script>'
