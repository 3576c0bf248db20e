"""The hub's APIs for reading data sets and for uploading models, on loopback."""

import base64
import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pandas as pd
from judge_support import serving

CARD = """---
configs:
- config_name: main
  data_files: [{split: train, path: main/train-*}, {split: test, path: main/test-*}]
- config_name: socratic
  data_files: [{split: train, path: other/part-*}]
---
"""


def write_like_gsm8k(folder, first=0):
    """Write made-up rows, laid out as openai/gsm8k is."""
    for name, size in (("main/train", 6), ("main/test", 2), ("other/part", 3)):
        (file := folder / f"{name}-00000-of-00001.parquet").parent.mkdir(parents=True, exist_ok=True)
        numbers = range(first, first + size)
        rows = [{"question": f"{name[-4:]}: {n} + {n}?", "answer": f"Twice {n}.\n#### {2 * n}"} for n in numbers]
        pd.DataFrame(rows).to_parquet(file)
    (folder / "README.md").write_text(CARD)
    return folder


@contextmanager
def mock_data_hub(folder, repository="openai/gsm8k"):
    """Serve `folder/COMMIT/` as the repository at each commit. `environment` points a process at it."""
    hub = SimpleNamespace(main=min(path.name for path in folder.iterdir()), requests=[])

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            _, is_known, rest = unquote(self.path.partition("?")[0]).partition(f"datasets/{repository}")
            kind, revision, inside = [*rest.strip("/").split("/", 2), "", ""][:3]
            commit = hub.main if revision in ("", "main") else revision
            root, body, error = folder / commit, None, "EntryNotFound"
            files = {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}
            if not (is_known and files):
                error = "RevisionNotFound" if is_known else "RepoNotFound"
            elif kind == "resolve":
                body = files.get(inside)
            elif kind == "tree":
                entries = [{"type": "file", "path": n, "size": len(c), "oid": "0"} for n, c in files.items()]
                entries += [{"type": "directory", "path": p.name, "oid": "0"} for p in root.iterdir() if p.is_dir()]
                is_recursive = "recursive=true" in self.path.lower()
                below = [e for e in entries if f"/{e['path']}".startswith(f"/{inside}/".replace("//", "/"))]
                shown = [e for e in below if is_recursive or e["path"].rpartition("/")[0] == inside]
                body = json.dumps(shown).encode() if shown else None
            else:
                body = json.dumps([] if kind == "paths-info" else {"id": repository, "sha": commit}).encode()
            self.send_response(200 if body else 404)
            etag = hashlib.sha256(body or b"").hexdigest()
            headers = {"Content-Length": len(body or b""), "ETag": etag, "X-Repo-Commit": commit}
            for name, value in (headers | ({} if body else {"X-Error-Code": error})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if body and self.command != "HEAD" else b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Server)) as url:
        home = folder.with_name("hub-home")
        hub.environment = [
            "env",
            "-u",
            "SAMRPO_DATA_MIRROR",
            "-u",
            "HF_HUB_OFFLINE",
            f"HF_ENDPOINT={url}",
            "NO_PROXY=*",
        ]
        hub.environment += [f"HF_HOME={home}", f"HF_HUB_CACHE={home}/hub", f"SAMRPO_CACHE={home}/samrpo"]
        yield hub


@contextmanager
def mock_model_hub(token):
    """Take uploads. `repos` maps each id to its `private` and `files`. Every file is sent whole, as a small one is."""
    hub = SimpleNamespace(repos={}, requests=[])

    def commit(repo, body):
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del repo.files[line["value"]["path"]]

    def answer(path, body):
        if path == "/api/validate-yaml":
            return 200, {}
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization'] or 'me'}/{asked['name']}"
            status = 409 if name in hub.repos else 200
            hub.repos.setdefault(name, SimpleNamespace(private=asked["visibility"] == "private", files={}))
            return status, {"url": f"{hub.url}/{name}"}

        owner, name, action, *_ = [*path.removeprefix("/api/models/").split("/"), ""]
        repo, sha = hub.repos[f"{owner}/{name}"], "0" * 40
        if action == "tree":
            return 200, [{"type": "file", "path": file, "size": 1, "oid": "0"} for file in repo.files]
        if action == "preupload":
            files = json.loads(body)["files"]
            return 200, {"files": [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in files]}
        if action == "commit":
            commit(repo, body)
            return 200, {"commitUrl": f"{hub.url}/{owner}/{name}/commit/{sha}", "commitOid": sha}
        return 200, {"id": f"{owner}/{name}", "private": repo.private, "sha": sha}

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append(self.path)
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, content = 401, {"error": "Invalid credentials"}
            if self.headers["Authorization"] == f"Bearer {token}":
                status, content = answer(self.path.partition("?")[0], body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Server)) as hub.url:
        yield hub
