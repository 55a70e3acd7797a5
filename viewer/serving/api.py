"""The JSON routes behind the page."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flask import Blueprint, Response, abort, request

from optimizer.engine.options import TABLE
from optimizer.errors import InputError
from viewer.runs.sessions import Sessions
from viewer.runs.uploads import chosen_model
from viewer.serving.endpoints import all_endpoints


def api(sessions: Sessions) -> Blueprint:
    routes = Blueprint("api", __name__, url_prefix="/api")
    endpoints = all_endpoints()
    forgotten = {name: row.default for name, row in TABLE.items() if row.per_model}
    defaults = replace(sessions.home_options, **forgotten)

    @routes.post("/uploads")
    def create_upload() -> dict[str, str]:
        return {"upload": sessions.uploads.create()}

    @routes.put("/uploads/<id>")
    def write_upload(id: str) -> dict[str, str]:
        sessions.uploads.write(id, request.args["name"], request.stream, request.content_length or 0)
        return {}

    @routes.post("/runs")
    def open_model() -> dict[str, str]:
        return {"run": sessions.open(chosen_model(sessions.uploads, request.get_json()), defaults).id}

    @routes.post("/runs/<id>/cancel")
    def cancel(id: str) -> dict[str, str]:
        return {"run": sessions.cancel(id).id}

    @routes.post("/runs/<id>/leave")
    def leave(id: str) -> dict[str, str]:
        sessions.leave(id)
        return {}

    @routes.get("/downloads/<ticket>")
    def download(ticket: str) -> Response:
        return sessions.downloads.fetch(ticket)

    @routes.route("/runs/<id>/<path:name>", methods=["GET", "POST"])
    def ask(id: str, name: str) -> Any:
        if (request.method, name) not in endpoints:
            abort(404)
        with sessions.using(id) as session:
            return endpoints[request.method, name].handler(session)

    @routes.errorhandler(InputError)
    def tell(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    return routes
