"""A chat server on loopback that judges by a rule, and keeps its requests."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def completion(content, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}}


def verdict(met):
    return completion(json.dumps({"explanation": "Because.", "criteria_met": met}))


def by_length(criterion, response):
    return verdict((len(criterion) + sum(map(str.isalpha, str(response)))) % 2 == 0)


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@contextmanager
def mock_judge():
    """`answer(criterion, response)` returns a reply's body, or its status, headers and body."""
    judge = SimpleNamespace(answer=by_length, calls=[], headers=[], key=None, busy=0, busiest=0)
    judge.requests = []  # Each one's path and headers.
    judge.rejects = ()  # Fields of the body.
    judge.seconds_per_byte = 0
    lock = threading.Lock()

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            judge.requests.append((self.path, self.headers))
            if self.path.partition("?")[0] != "/v1/chat/completions" or body["model"] != "judge":
                return self.reply((404, {}, {"error": {"message": "No such model."}}))
            if body.keys() & judge.rejects:
                return self.reply((400, {}, {"error": {"message": "Unsupported value."}}))
            system, user = (message["content"] for message in body["messages"])
            with lock:
                judge.calls.append(body)
                judge.busy += 1
                judge.busiest = max(judge.busy, judge.busiest)
            answer = judge.answer(system.split("The criterion is: ")[1].split("\n")[0], json.loads(user)["response"])
            with lock:
                judge.busy -= 1
            return self.reply(answer)

        def reply(self, answer):
            judge.headers.append(sent := self.headers["Authorization"])
            if judge.key and sent != f"Bearer {judge.key}":
                answer = 401, {}, {"error": {"message": f"Incorrect API key: {sent.split()[-1]}"}}
            status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(ConnectionError):
                for piece in [bytes([byte]) for byte in content] if judge.seconds_per_byte else [content]:
                    time.sleep(judge.seconds_per_byte)
                    self.wfile.write(piece)

        def log_message(self, *_):
            pass

    server = type("Roomy", (ThreadingHTTPServer,), {"request_queue_size": 64})(("127.0.0.1", 0), Server)
    with serving(server) as url:
        judge.url = f"{url}/v1"
        yield judge
