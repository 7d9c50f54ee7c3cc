"""HTTP servers on this machine, for the tests to talk to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def recording(answer):
    """`answer(request)` gives a status, bytes or a JSON body, and headers. Yields the URL and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            requests.append(self)
            status, body, headers = answer(self)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for key, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(key, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_POST = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@contextmanager
def serving(respond):
    """The same, for `respond(path, request_json) -> (status, body)`. Yields the URL."""
    with recording(lambda request: (*respond(request.path, request.body), {"Retry-After-Ms": 1})) as (url, _):
        yield url


def completion(path, *texts):
    """What an OpenAI-compatible server sends for these replies."""
    chat = path.endswith("chat/completions")
    choices = [{"message": {"role": "assistant", "content": text}} if chat else {"text": text} for text in texts]
    return 200, {"choices": [choice | {"index": i, "finish_reason": "stop"} for i, choice in enumerate(choices)]}
