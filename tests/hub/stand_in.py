"""A loopback stand-in for the few Hub endpoints that an upload uses."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub

TOKEN = "hf_" + "standin" * 5


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.role, self.is_full = "write", False
        self.private, self.files = {}, {}  # by repository

    def answer(self, path, body):
        repository = "/".join(path.split("/")[3:5])
        if path == "/api/whoami-v2":
            return 200, {
                "name": "me",
                "orgs": [{"name": "lab"}],
                "auth": {"accessToken": {"role": self.role}},
            }
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.private.setdefault(name, asked.get("visibility") == "private" or bool(asked.get("private")))
            return 200, {"url": f"{self.url}/{name}"}
        if repository not in self.private:
            return 404, {"error": "Repository not found"}
        if path.endswith("/preupload/main"):
            plan = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [plan | {"path": file["path"]} for file in json.loads(body)["files"]]}
        if path.endswith("/commit/main"):
            return (400, {"error": "over quota"}) if self.is_full else self.commit(repository, body)
        return 200, {"id": repository, "private": self.private[repository]}

    def commit(self, repository, body):
        files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
        self.files[repository] = {file["path"]: base64.b64decode(file["content"]) for file in files}
        return 200, {"commitUrl": f"{self.url}/{repository}/commit/{'0' * 40}", "commitOid": "0" * 40}


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, answer = self.server.answer(self.path.partition("?")[0], body) if is_known else (401, {})
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = respond

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def stand_in(monkeypatch, folder):
    """Points huggingface_hub at the stand-in, and away from the real token."""
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(folder / "no-token"))
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        try:
            yield hub
        finally:
            hub.shutdown()
