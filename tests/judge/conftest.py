import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from conftest import import_or_skip

from calipers.judge import judge


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        system, user = (message["content"] for message in body["messages"])
        blocks = {name: text for name, _, text in re.findall(r"<(\S+) (\w+)>\n(.*?)\n</\1 \2>", user, re.DOTALL)}
        request = SimpleNamespace(
            body=body, headers=self.headers, system=system, blocks=blocks, received_at=time.monotonic()
        )
        with mock.lock:
            mock.requests.append(request)
            mock.active_request_count += 1
            mock.peak_concurrency = max(mock.peak_concurrency, mock.active_request_count)
        answer = mock.answer(request)
        with mock.lock:
            mock.active_request_count -= 1
        if answer is None:
            return
        if isinstance(answer, str):
            answer = 200, json.dumps({"choices": [{"message": {"content": answer}, "finish_reason": "stop"}]})
        status, text, *headers = answer
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(text.encode())), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Mock(ThreadingHTTPServer):
    """A loopback endpoint. `answer(request)` returns the reply text, (status, body, *headers) or None to disconnect."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.active_request_count, self.peak_concurrency, self.lock = [], 0, 0, threading.Lock()
        self.answer = lambda request: f"Fair.\nRating: {request.blocks['answer']}"
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--endpoint", self.url, "--model", "mock"]
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def judge(self, data, **options):
        data = {"answer": data} if isinstance(data, list) else data
        return judge(data, **{"endpoint": self.url, "model": "mock", "criterion": "Be fair.", "retries": 0, **options})

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    import_or_skip("openai")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("CALIPERS_JUDGE_KEY", raising=False)


@pytest.fixture
def mock():
    server = Mock()
    yield server
    server.stop()


@pytest.fixture
def other_mock():
    server = Mock()
    yield server
    server.stop()
