"""A loopback proxy in front of the tests' MinIO, to count requests and to make them fail."""

import http.client
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    number: int
    method: str
    path: str
    headers: Message
    body: bytes
    reply_size: int = 0

    @property
    def writes(self):
        return self.method not in ("GET", "HEAD")


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()


class Proxy(ThreadingHTTPServer):
    """`rule(request, forward)` returns status, headers and body; `forward()` gives the real ones."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream.removeprefix("http://")
        self.port = self.server_address[1]
        self.counting = threading.Lock()
        self.reset()

    def reset(self, rule=lambda request, forward: forward()):
        self.requests, self.rule = [], rule

    def address(self, bucket, prefix="models"):
        return f"s3://127.0.0.1:{self.port}/{bucket.name}/{prefix}"

    @property
    def bytes_passed(self):
        return sum(len(request.body) + request.reply_size for request in self.requests)

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.counting:
            request = Request(len(self.server.requests), self.command, self.path, self.headers, body)
            self.server.requests.append(request)
        status, headers, content = self.server.rule(request, lambda: self._forward(request))
        request.reply_size = len(content)
        self.send_response_only(status)
        length = {"Content-Length": len(content)} if self.command != "HEAD" else {}
        closing = {"Connection": "close"} if self.close_connection else {}
        for name, value in (headers | length | closing).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def _forward(self, request):
        connection = http.client.HTTPConnection(self.server.upstream)
        connection.request(request.method, request.path, request.body, dict(request.headers))
        reply = connection.getresponse()
        headers = {
            name: value
            for name, value in reply.getheaders()
            if name not in ("Transfer-Encoding", "Connection")
        }
        content = reply.read()
        connection.close()
        return reply.status, headers, content

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer  # noqa: N815

    def log_message(self, *_):
        """The requests are in `Proxy.requests`."""


@contextmanager
def proxying(upstream, tls=None):
    with Proxy(upstream) as proxy:
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        yield proxy
        proxy.shutdown()
