"""Gateways such as stand in front of a production Triton: they demand a token, and may use TLS."""

import http.client
import itertools
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import trustme

TOKEN = "tok-4f9c2a7e1b8d3f6a5c0e"


@dataclass
class Certificates:
    ca: Path
    server: Path
    client: Path

    @classmethod
    def create(cls, folder):
        authority = trustme.CA()
        files = cls(folder / "ca.pem", folder / "server.pem", folder / "client.pem")
        authority.cert_pem.write_to_path(files.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(files.server)
        authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(files.client)
        return files


@contextmanager
def http_server(answer, certificates=None, mutual=False):
    """`answer(request, body)` returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def reply(self):
            status, headers, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            with suppress(OSError):
                self.send_response(status)
                for name, value in {**headers, "Content-Length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_POST = do_PUT = reply  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
            context.load_cert_chain(certificates.server)
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(port, request, body, path=None):
    upstream = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        upstream.request(request.command, path or request.path, body, dict(request.headers))
        reply = upstream.getresponse()
        kept = {
            name: value for name, value in reply.getheaders() if name.lower().startswith(("content-t", "inf"))
        }
        return reply.status, kept, reply.read()
    except OSError:
        return 502, {"Content-Type": "text/html"}, b"<html><title>502 Bad Gateway</title></html>"
    finally:
        upstream.close()


def http_gateway(*ports, prefix="", token=TOKEN, demands=None, **tls):
    """With several ports it balances: each connection stays with one server."""
    turns = itertools.cycle(ports)

    def answer(request, body):
        request.port = getattr(request, "port", None) or next(turns)
        if token and request.headers.get("Authorization") != f"Bearer {token}":
            return 401, {}, f"bad credentials: {request.headers.get('Authorization')}".encode()
        if any(request.headers.get(name) != value for name, value in (demands or {}).items()):
            return 403, {}, b"forbidden"
        if not request.path.startswith(f"{prefix}/v2"):
            return 404, {}, b"no such route"
        return forward(request.port, request, body, request.path.removeprefix(prefix))

    return http_server(answer, **tls)


@contextmanager
def grpc_gateway(address, token=TOKEN, demands=None, certificates=None, mutual=False):
    sizes = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]

    class Forwarder(grpc.GenericRpcHandler):
        def service(self, call):
            def relay(requests, context):
                metadata = dict(call.invocation_metadata)
                if metadata.get("authorization") != f"Bearer {token}":
                    context.abort(
                        grpc.StatusCode.UNAUTHENTICATED, f"refused: {metadata.get('authorization')}"
                    )
                if any(metadata.get(name) != value for name, value in (demands or {}).items()):
                    context.abort(grpc.StatusCode.PERMISSION_DENIED, "forbidden")
                try:
                    yield from upstream.stream_stream(call.method)(requests)
                except grpc.RpcError as error:
                    context.abort(error.code(), error.details())

            return grpc.stream_stream_rpc_method_handler(relay)

    with grpc.insecure_channel(address, sizes) as upstream:
        server = grpc.server(ThreadPoolExecutor(16), [Forwarder()], options=sizes)
        if certificates:
            pair = [(certificates.server.read_bytes(),) * 2]
            credentials = grpc.ssl_server_credentials(pair, certificates.ca.read_bytes(), mutual)
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()
