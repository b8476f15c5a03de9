"""What the two stand-in services share: a threaded HTTP server on loopback."""

import json
import re
import sys
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # still percent-encoded
    query: dict[str, str]
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def as_json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(
        status, json.dumps(content).encode(), {"Content-Type": "application/json", **(headers or {})}
    )


def download(request: Request, content: bytes, headers: dict[str, str]) -> Response:
    """The content, or the range of it that was asked for."""
    if not (match := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))):
        return Response(200, content, headers)
    size = len(content)
    if match[1]:
        start, end = int(match[1]), min(int(match[2] or size) + 1, size)
    else:
        start, end = max(size - int(match[2]), 0), size
    if start >= end:
        return Response(416, b"The requested range cannot be satisfied.")
    return Response(206, content[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"})


class Server(ThreadingHTTPServer):
    """Serves inside a `with` block. After it, open connections get no answer either."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_up = False

    def answer(self, request: Request) -> Response:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self.is_up = True
        threading.Thread(target=self.serve_forever, args=[0.2], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_up = False
        self.shutdown()
        self.server_close()

    def handle_error(self, *arguments: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a killed client is part of the rehearsal
            super().handle_error(*arguments)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def _respond(self) -> None:
        url, length = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, self.rfile.read(length)
        )
        if len(request.body) < length or not self.server.is_up:
            raise ConnectionAbortedError
        response = self.server.answer(request)
        self.send_response(response.status)
        for name, value in (response.headers | {"Content-Length": str(len(response.body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _respond

    def log_message(self, *_: Any) -> None:
        pass
