"""Cloud Storage's JSON API for one flat bucket, in memory, with outages on demand.

gcp-storage-emulator serves one request at a time and lacks the preconditions that TensorStore needs.
"""

import base64
import collections
import hashlib
import itertools
import json
import re
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from .server import Request, Response, Server, as_json, download

PAGE_SIZE = 1000
_OBJECTS = re.compile(
    r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]+)(?:/(\w+)/(?:b/[^/]+/)?o/([^/]+))?)?/?"
)


@dataclass(frozen=True)
class Stored:
    content: bytes
    resource: dict[str, Any]


@dataclass
class _Upload:
    name: str
    query: dict[str, str]
    content: bytes = b""
    result: Response | None = None


class Storage(Server):
    def __init__(self, bucket: str):
        super().__init__()
        self.bucket = bucket
        self.objects: dict[str, Stored] = {}
        self.is_out = False  # while true, every request gets a 429 or a 503
        self.refused: collections.Counter[int] = collections.Counter()
        self.unknown: list[str] = []  # calls that this emulator lacks
        self.on_write: Callable[[str], None] = lambda name: None  # called before the writer gets its answer
        self._uploads: dict[str, _Upload] = {}
        self._generations = itertools.count(1_700_000_000_000_000)
        self._lock = threading.RLock()

    def environment(self) -> dict[str, str]:
        """Gives every client this address and its credentials, so that none asks a metadata server."""
        return {
            "STORAGE_EMULATOR_HOST": self.url,
            "FSSPEC_GS_TOKEN": "anon",
            "FSSPEC_GCS_TOKEN": "anon",
            "NO_GCE_CHECK": "true",
            "TENSORSTORE_GCS_HTTP_URL": self.url,
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
        }

    def files(self, prefix: str) -> dict[str, bytes]:
        with self._lock:
            return {
                name: each.content for name, each in sorted(self.objects.items()) if name.startswith(prefix)
            }

    def answer(self, request: Request) -> Response:
        with self._lock:
            if self.is_out:
                status = (429, 503)[self.refused.total() % 2]
                self.refused[status] += 1
                return _error(status, "The rate limit is exceeded." if status == 429 else "Backend error.")
            if response := self._route(request):
                return response
            self.unknown.append(f"{request.method} {request.path}")
            return _error(400, "The emulator lacks this call.")

    def _route(self, request: Request) -> Response | None:
        if not (match := _OBJECTS.fullmatch(request.path)):
            return None
        bucket, of_objects, name, action, target = (part and unquote(part) for part in match.groups())
        if bucket != self.bucket:
            return _error(404, "The specified bucket does not exist.")
        match request.method, bool(of_objects), bool(name), action:
            case "GET", False, False, None:
                return as_json({"kind": "storage#bucket", "name": bucket, "locationType": "region"})
            case _ if "upload_id" in request.query:
                return self._resume(request)
            case "GET", True, False, None:
                return self._list(request.query)
            case "POST", True, False, None:
                return self._insert(request)
            case "GET" | "HEAD" | "DELETE", True, True, None:
                return self._get_or_delete(request, name)
            case "POST", True, True, "rewriteTo" | "copyTo" | "moveTo":
                return self._copy(request.query, name, action, target)
        return None

    def _list(self, query: dict[str, str]) -> Response:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        start, end = query.get("startOffset", ""), query.get("endOffset")
        entries = set()  # a name, and whether it is a common prefix
        for name in self.objects:
            if name.startswith(prefix) and start <= name and (not end or name < end):
                cut = name.find(delimiter, len(prefix)) + 1 if delimiter else 0
                entries.add((name[:cut], True) if cut else (name, False))
                if cut == len(name) and query.get("includeTrailingDelimiter", "").lower() == "true":
                    entries.add((name, False))
        after = tuple(json.loads(bytes.fromhex(query["pageToken"]))) if "pageToken" in query else ()
        rest = sorted(entry for entry in entries if entry > after)
        page = rest[: min(int(query.get("maxResults", PAGE_SIZE)), PAGE_SIZE)]
        listing = {
            "kind": "storage#objects",
            "prefixes": [name for name, is_prefix in page if is_prefix],
            "items": [self.objects[name].resource for name, is_prefix in page if not is_prefix],
            "nextPageToken": len(page) < len(rest) and json.dumps(page[-1]).encode().hex(),
        }
        return as_json({key: value for key, value in listing.items() if value})

    def _get_or_delete(self, request: Request, name: str) -> Response:
        stored = self.objects.get(name)
        generation = stored and stored.resource["generation"]
        if not stored or request.query.get("generation", generation) != generation:
            return _error(404, f"No such object: {self.bucket}/{name}")
        if failure := self._failed_precondition(name, request.query):
            return failure
        if request.method == "DELETE":
            del self.objects[name]
            return Response(204)
        if request.query.get("alt") != "media":
            return as_json(stored.resource)
        headers = {
            "Content-Type": "application/octet-stream",
            "x-goog-generation": stored.resource["generation"],
            "x-goog-metageneration": "1",
            "x-goog-hash": f"md5={stored.resource['md5Hash']}",
            "x-goog-stored-content-length": stored.resource["size"],
        }
        return download(request, stored.content, headers)

    def _insert(self, request: Request) -> Response | None:
        query = request.query
        match query.get("uploadType"):
            case "media":
                return self._write(query["name"], request.body, query)
            case "multipart":
                boundary = re.escape(str(request.headers.get_boundary()).encode())
                # gcsfs ends its lines with LF alone, and the content may end with CR.
                newline = b"\r\n" if re.match(rb"--%s\r" % boundary, request.body) else b"\n"
                parts = re.split(rb"(?:\A|%s)--%s" % (newline, boundary), request.body)[1:3]
                resource, content = (part.partition(newline * 2)[2] for part in parts)
                return self._write(json.loads(resource)["name"], content, query)
            case "resumable":
                session = uuid.uuid4().hex
                self._uploads[session] = _Upload(query.get("name") or json.loads(request.body)["name"], query)
                return Response(200, headers={"Location": f"{self.url}{request.path}?upload_id={session}"})
        return None

    def _resume(self, request: Request) -> Response:
        upload = self._uploads[request.query["upload_id"]]
        if request.method == "DELETE":
            return Response(499)
        if upload.result:
            return upload.result
        span, _, total = request.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
        start = int(span.partition("-")[0]) if "-" in span else len(upload.content)
        upload.content = upload.content[:start] + request.body
        if total == "*" or (total and int(total) > len(upload.content)):
            return Response(308, headers={"Range": f"bytes=0-{len(upload.content) - 1}"})
        upload.result, upload.content = self._write(upload.name, upload.content, upload.query), b""
        return upload.result

    def _copy(self, query: dict[str, str], name: str, action: str, target: str) -> Response:
        if not (source := self.objects.get(name)):
            return _error(404, f"No such object: {self.bucket}/{name}")
        written = self._write(target, source.content, query)
        if written.status == 200 and action == "moveTo":
            del self.objects[name]
        if written.status == 200 and action == "rewriteTo":
            sizes = dict.fromkeys(("totalBytesRewritten", "objectSize"), source.resource["size"])
            return as_json({"done": True, "resource": json.loads(written.body), **sizes})
        return written

    def _write(self, name: str, content: bytes, query: dict[str, str]) -> Response:
        if failure := self._failed_precondition(name, query):
            return failure
        generation, now = str(next(self._generations)), datetime.now(UTC).isoformat(timespec="milliseconds")
        resource = {
            "kind": "storage#object",
            "bucket": self.bucket,
            "name": name,
            "size": str(len(content)),
            "generation": generation,
            "metageneration": "1",
            "etag": generation,
            "md5Hash": base64.b64encode(hashlib.md5(content).digest()).decode(),
            "contentType": "application/octet-stream",
            **dict.fromkeys(("timeCreated", "updated"), now.replace("+00:00", "Z")),
        }
        self.objects[name] = Stored(content, resource)
        self.on_write(name)
        return as_json(resource)

    def _failed_precondition(self, name: str, query: dict[str, str]) -> Response | None:
        generation = self.objects[name].resource["generation"] if name in self.objects else "0"
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412, "At least one of the pre-conditions you specified did not hold.")
        return Response(304) if query.get("ifGenerationNotMatch") == generation else None


def _error(status: int, message: str) -> Response:
    return as_json({"error": {"code": status, "message": message}}, status)
