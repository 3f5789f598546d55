"""As much of the hub as huggingface_hub's client needs to push a model and load it again, on loopback."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import yaml

TOKEN = "hf_only_for_tests"
DATASET_TYPE = re.compile(r"(?:[\w-]+/)?[\w.-]+", re.ASCII)  # what the real hub requires of model-index


@contextmanager
def stand_in_hub():
    """Repositories of the owners `forbidden`, `limited` and `dropped` fail in those ways."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos = {}
        server.blobs = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def card_errors(card):
    metadata = yaml.safe_load(card.split("---\n")[1]) if card.startswith("---\n") else {}
    types = [result["dataset"]["type"] for model in metadata.get("model-index", ()) for result in model["results"]]
    return [{"message": f'"{name}" is no dataset.type'} for name in types if not DATASET_TYPE.fullmatch(name)]


def revision(repo):
    """A commit's hash, which changes with the files."""
    return hashlib.sha1(repr(sorted(repo["files"].items())).encode()).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = urlsplit(self.path).path
        if not path.startswith("/blobs") and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)
        for pattern, route in ROUTES.items():
            if match := re.fullmatch(pattern.replace("REPO", "([^/]+/[^/]+)"), path):
                return route(self, *match.groups())
        return self.answer({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def log_message(self, *_):
        pass

    def answer(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def create(self):
        asked = json.loads(self.body)
        repo = f"{asked['organization']}/{asked['name']}"
        if asked["organization"] in ("forbidden", "limited"):
            return self.answer({"error": "No"}, 403 if asked["organization"] == "forbidden" else 429)
        status = 409 if repo in self.server.repos else 200
        is_private = asked.get("private") or asked.get("visibility") == "private"
        self.server.repos.setdefault(repo, {"private": is_private, "files": {}, "commits": 0})
        return self.answer({"url": f"{self.server.url}/{repo}"}, status)

    def info(self, repo):
        if not (found := self.server.repos.get(repo)):
            return self.answer({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        files = [{"rfilename": name} for name in found["files"]]
        return self.answer({"id": repo, "sha": revision(found), "private": found["private"], "siblings": files})

    def tree(self, repo):
        files = self.server.repos[repo]["files"].items()
        self.answer([{"type": "file", "path": name, "size": len(one), "oid": "0" * 40} for name, one in files])

    def preupload(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = ["lfs" if path.endswith((".safetensors", ".model")) else "regular" for path in paths]
        files = [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in zip(paths, modes, strict=True)]
        self.answer({"files": files})

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        self.answer(
            {"objects": [one | {"actions": {"upload": {"href": f"{self.server.url}/blobs"}}} for one in objects]}
        )

    def blob(self):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.answer({})

    def commit(self, repo):
        if repo.startswith("dropped/"):
            return None
        stored = self.server.repos[repo]
        for key, value in ((line["key"], line["value"]) for line in map(json.loads, self.body.splitlines())):
            if key == "deletedFile":
                if stored["files"].pop(value["path"], None) is None:
                    return self.answer({"error": "No such file"}, 404, {"X-Error-Code": "EntryNotFound"})
            elif key != "header":
                is_large = key == "lfsFile"
                stored["files"][value["path"]] = (
                    self.server.blobs[value["oid"]] if is_large else base64.b64decode(value["content"])
                )
        stored["commits"] += 1
        commit = revision(stored)
        return self.answer({"commitUrl": f"{self.server.url}/{repo}/commit/{commit}", "commitOid": commit})

    def validate_card(self):
        errors = card_errors(json.loads(self.body)["content"])
        self.answer({"errors": errors}, 400 if errors else 200)

    def download(self, repo, name):
        commit = revision(self.server.repos[repo])
        if (content := self.server.repos[repo]["files"].get(name)) is None:
            return self.answer({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.answer(content, headers={"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()})


ROUTES = {
    "/api/repos/create": Handler.create,
    "/api/validate-yaml": Handler.validate_card,
    "/api/models/REPO(?:/revision/[^/]+)?": Handler.info,
    "/api/models/REPO/tree/[^/]+": Handler.tree,
    "/api/models/REPO/preupload/main": Handler.preupload,
    "/api/models/REPO/commit/main": Handler.commit,
    r"/REPO\.git/info/lfs/objects/batch": Handler.batch,
    "/blobs": Handler.blob,
    "/REPO/resolve/[^/]+/(.+)": Handler.download,
}
