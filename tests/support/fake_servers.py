"""Loopback stand-ins for an OpenAI-compatible server and a file host."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def serving(respond):
    """Serve `respond(request)`, which returns a body or (status, body[, headers]). Requests are kept in `.seen`."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_json = sent and "multipart" not in self.headers.get("Content-Type", "")
            request = SimpleNamespace(path=self.path, headers=self.headers, sent=sent, method=self.command)
            request.body = json.loads(sent) if is_json else None
            if request.body and "messages" in request.body:
                content = request.body["messages"][-1]["content"]
                request.prompt = content if isinstance(content, str) else content[-1]["text"]
            seen.append(request)
            answer = respond(request)
            status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (200, answer, {})
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        def do_POST(self):
            self.do_GET()

        def do_HEAD(self):
            self.do_GET()

        def handle(self):
            with suppress(ConnectionError):  # The client has been killed, or has given up.
                super().handle()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # With the usual 5, a busy machine drops connections.

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=seen)
        finally:
            server.shutdown()


def passing_the_proof(respond):
    """`respond`, except for the trial request that `mapreason run` sends first."""
    return lambda request: completion("OK") if "the one word OK" in request.prompt else respond(request)


def completion(text, finish="stop", usage=(1000, 100), **message):
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    return {"object": "chat.completion", "choices": [choice], "usage": counts}


def failure(status, message, kind=None, code=None, wait="0"):
    return status, {"error": {"message": message, "type": kind, "code": code}}, {"Retry-After": wait} if wait else {}


THROTTLED = failure(429, "Rate limit reached", "requests", "rate_limit_exceeded")
