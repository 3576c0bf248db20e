"""A mock of the W&B service, which serves on loopback while a command runs: service.py STATE_FILE COMMAND...

What it was sent is kept in STATE_FILE between commands.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8765
LIMITS = {"name": 128, "displayName": 128, "groupName": 128, "project": 128, "jobType": 64}
"""The service refuses a longer group or job type, and the rest are held to the group's. The client checks artifacts."""
NO_MORE = {"endCursor": None, "hasNextPage": False}
file = Path(sys.argv[1])
state = {"runs": {}, "views": {}, "refuse": [], "ignore": [], "deleted": {}}
state |= json.loads(file.read_text()) if file.exists() else {}


def bucket(name):
    run = state["runs"][name]
    project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": "me"}}
    lines = [json.dumps(row) for row in run["history"]]
    return {
        **{"id": name, "name": name, "displayName": run["displayName"], "project": project, "state": "finished"},
        **{"config": run["config"], "summaryMetrics": json.dumps(run["summary"]), "systemMetrics": "{}", "tags": []},
        **{"historyLineCount": len(lines), "historyTail": json.dumps(lines[-1:]), "wandbConfig": '{"t": 1}'},
        **{"logLineCount": 0, "eventsLineCount": 0, "eventsTail": "[]", "sweepName": None},
    }


def answer(operation, given):
    match operation:
        case "Viewer" | "GetViewer" | "GetDefaultEntity":
            user = {"id": "u", "entity": "me", "username": "me", "name": "me", "email": "", "admin": False}
            return {"viewer": user | {"flags": "{}", "deletedAt": None, "teams": {"edges": []}, "apiKeys": None}}
        case "RunResumeStatus":
            found = bucket(given["name"]) if given["name"] in state["runs"] else None
            return {"model": {"id": "p", "name": given["project"], "entity": {"name": "me"}, "bucket": found}}
        case "UpsertBucket":
            name = given.get("name") or given["id"]
            run = state["runs"].setdefault(name, {"history": [], "summary": {}, "endings": [], "config": "{}"})
            run |= {key: value for key, value in given.items() if value}
            return {"upsertBucket": {"bucket": bucket(name), "inserted": True}}
        case "CreateRunFiles":
            state["runs"][given["run"]].setdefault("uploads", []).extend(given["files"])
            files = [{"name": name, "uploadUrl": f"http://127.0.0.1:{PORT}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        case "ArtifactType":
            return {"project": {"artifact": None}}
        case "CreateArtifact":
            return {"createArtifact": {"artifact": {"id": "a", "state": "COMMITTED", "artifactSequence": {}}}}
        case "Runs":
            names = [name for name in json.loads(given["filters"])["name"]["$in"] if name in state["runs"]]
            edges = [{"node": bucket(name), "cursor": name} for name in names]
            runs = {"edges": edges, "pageInfo": NO_MORE}
            return {"project": {"internalId": "p", "runCount": len(edges), "readOnly": False, "runs": runs}}
        case "GetProjects":
            return {"models": {"edges": [], "pageInfo": NO_MORE | {"__typename": "PageInfo"}}}
        case "upsertView":
            view = given | {"id": given["id"] or f"view{len(state['views'])}"}
            state["views"][view["id"]] = view
            return {"upsertView": {"view": view}}
    return {}


def too_long(given):
    """Count bytes, as the service may."""
    return [key for key, limit in LIMITS.items() if len((given.get(key) or "").encode()) > limit]


def stream(run, sent):
    for name, chunk in (sent.get("files") or {}).items():
        rows = list(map(json.loads, chunk["content"]))
        if name == "wandb-history.jsonl":
            run["history"] += rows
        elif name == "wandb-summary.json":
            run["summary"] = rows[-1]
    run["preempting"] = run.get("preempting") or sent.get("preempting")
    run["endings"] += [sent["exitcode"]] if sent.get("complete") else []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent, status, reply = json.loads(gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body), 200, {}
        if self.path.endswith("/file_stream"):
            stream(state["runs"][self.path.split("/")[-2]], sent)
        elif (operation := re.search(r"(?:query|mutation)\s+(\w+)", sent["query"])[1]) in state["ignore"]:
            threading.Event().wait()
        elif operation in state["refuse"]:
            status, reply = 403, {"errors": [{"message": "permission denied"}]}
        elif operation == "UpsertBucket" and (keys := too_long(sent["variables"])):
            message = f"invalid parameters: {LIMITS[keys[0]]} limit exceeded for {keys[0]}"
            status, reply = 400, {"errors": [{"message": message}]}
        elif operation == "UpsertBucket" and (name := sent["variables"].get("name")) in state["deleted"]:
            status = state["deleted"][name]
            reply = {"errors": [{"message": f"run {name} was previously created and deleted; try a new run id"}]}
        else:
            reply = {"data": answer(operation, sent.get("variables") or {})}
        content = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever, daemon=True).start()
settings = {"WANDB_BASE_URL": f"http://127.0.0.1:{PORT}", "WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}
code = subprocess.run(sys.argv[2:], env=os.environ | settings | {"NO_PROXY": "127.0.0.1"}).returncode
file.write_text(json.dumps(state))
sys.exit(code)
