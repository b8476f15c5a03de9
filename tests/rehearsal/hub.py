"""The part of the Hugging Face Hub that `datasets` and huggingface_hub read data sets through."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, unquote

from .server import Request, Response, Server, as_json, download

TOKEN = "hf_" + "rehearsal" * 4
_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


@dataclass(frozen=True)
class Commit:
    files: Mapping[str, bytes]

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        """Files and folders, as the tree endpoint lists them."""
        entries: dict[str, dict[str, Any]] = {}
        for path, content in sorted(self.files.items()):
            for folder in (path[: slash.start()] for slash in re.finditer("/", path)):
                entries[folder] = {
                    "type": "directory",
                    "path": folder,
                    "size": 0,
                    "oid": _sha(folder.encode()),
                }
            oid = _sha(b"blob %d\0" % len(content) + content)
            entries[path] = {"type": "file", "path": path, "size": len(content), "oid": oid}
        return entries

    @cached_property
    def sha(self) -> str:
        return _sha(json.dumps(self.entries).encode())


class Hub(Server):
    def __init__(self) -> None:
        super().__init__()
        self.commits: dict[str, list[Commit]] = {}  # by data set; the last is `main`
        self.gated: set[str] = set()
        self.downloads: list[tuple[str, str, str]] = []  # data set, revision as asked for, file

    def commit(self, dataset: str, files: Mapping[str, bytes]) -> str:
        """Moves `main` to these files, and returns the commit's sha."""
        self.commits.setdefault(dataset, []).append(Commit(files))
        return self.commits[dataset][-1].sha

    def environment(self) -> dict[str, str]:
        """Without the token. The Hub is also the proxy, since `datasets` asks a subdomain too."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_UPDATE_CHECK": "1",
            "http_proxy": self.url,
            "no_proxy": "127.0.0.1",
        }

    def answer(self, request: Request) -> Response:
        if request.path == "/api/whoami-v2" and _has_token(request):
            token = {"displayName": "rehearsal", "role": "read"}
            return as_json({"name": "user", "orgs": [], "auth": {"accessToken": token}})
        if not (match := _API.fullmatch(request.path) or _FILE.fullmatch(request.path)):
            return as_json({"error": "Not found"}, 404)
        dataset, action, revision, path = (unquote(part or "") for part in match.groups())
        if dataset not in self.commits:
            return _error(404, "RepoNotFound")
        commits = {commit.sha: commit for commit in self.commits[dataset]} | {
            "main": self.commits[dataset][-1]
        }
        if not (commit := commits.get(revision or "main")):
            return _error(404, "RevisionNotFound")
        if action == "resolve":
            return self._file(request, dataset, revision, commit, path)
        if action == "tree":
            return _tree(commit, path.strip("/"), request.query.get("recursive", "").lower() in ("true", "1"))
        if action == "paths-info":
            is_json = request.headers.get_content_type() == "application/json"
            asked = json.loads(request.body) if is_json else parse_qs(request.body.decode())
            return as_json([commit.entries[path] for path in asked["paths"] if path in commit.entries])
        gated, siblings = dataset in self.gated and "auto", [{"rfilename": path} for path in commit.files]
        return as_json(
            {"id": dataset, "sha": commit.sha, "private": False, "gated": gated, "siblings": siblings}
        )

    def _file(self, request: Request, dataset: str, revision: str, commit: Commit, path: str) -> Response:
        # Anyone may list a gated set and read its card.
        if dataset in self.gated and path != "README.md" and not _has_token(request):
            return _error(401, "GatedRepo")
        if path not in commit.files:
            return _error(404, "EntryNotFound", {"X-Repo-Commit": commit.sha})
        if request.method == "GET":
            self.downloads.append((dataset, revision, path))
        headers = {"X-Repo-Commit": commit.sha, "ETag": f'"{commit.entries[path]["oid"]}"'}
        return download(request, commit.files[path], headers)


def _has_token(request: Request) -> bool:
    return request.headers.get("Authorization") == f"Bearer {TOKEN}"


def _tree(commit: Commit, folder: str, recursive: bool) -> Response:
    below = [
        entry
        for path, entry in commit.entries.items()
        if path.rpartition("/")[0] == folder or (recursive and (not folder or path.startswith(f"{folder}/")))
    ]
    return as_json(below) if below else _error(404, "EntryNotFound")


def _error(status: int, code: str, headers: dict[str, str] | None = None) -> Response:
    return as_json({"error": code}, status, {"X-Error-Code": code, **(headers or {})})


def _sha(content: bytes) -> str:
    return hashlib.sha1(content).hexdigest()
