import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.auditing.shop import Shop


@pytest.fixture
def shop(tmp_path, cli):
    return Shop(tmp_path, cli)


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = 400 if self.server.should_reject(body) else self.server.status
        if status == 200:
            self.server.received.append(json.loads(body))
        self.server.logins.append(self.headers["Authorization"])
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    """A server on loopback that records its requests while its `status` is 200."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.received, server.logins, server.status = [], [], 200
        server.should_reject = lambda _: False
        server.url = f"http://127.0.0.1:{server.server_port}/s3cret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
