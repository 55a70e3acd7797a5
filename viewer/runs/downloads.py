"""Files that are written and wait to be fetched. They outlive the run that they came from."""

from __future__ import annotations

import secrets
from typing import IO

from flask import Response, send_file

from optimizer.errors import InputError


class Downloads:
    def __init__(self) -> None:
        self._ready: dict[str, tuple[IO[bytes], str]] = {}

    def offer(self, file: IO[bytes], name: str) -> str:
        """Returns the ticket. The file's position must be at its end."""
        ticket = secrets.token_hex(8)
        self._ready[ticket] = file, name
        return ticket

    def fetch(self, ticket: str) -> Response:
        if (ready := self._ready.pop(ticket, None)) is None:
            raise InputError("this download has been fetched already; export again")
        file, name = ready
        size = file.tell()
        file.seek(0)
        response = send_file(file, "application/octet-stream", as_attachment=True, download_name=name)
        response.content_length = size
        return response

    def close(self) -> None:
        while self._ready:
            self._ready.popitem()[1][0].close()
