"""What gateways and proxies do to connections."""

import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import grpc
import numpy as np

from tests.support.gateway import Certificates, http_server
from tests.support.servers import wait_until
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.orders import Proxy
from tritonpack.endpoint.load.results import Load
from tritonpack.endpoint.load.routes import route_for
from tritonpack.endpoint.load.senders import Senders

REQUESTS = [{"x": np.ones(4, np.float32)}]


def send_until(route, condition):
    with closing(Senders(route, 1)) as senders:
        senders.start(Load(concurrency=2))
        wait_until(condition)
        return senders.report(stop=True)[0]


def test_a_grpc_server_that_retires_its_connections_fails_no_request():
    peers = set()

    class Answerer(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_unary_rpc_method_handler(
                lambda _, call: peers.add(call.peer()) or bytes(100_000)
            )

    server = grpc.server(ThreadPoolExecutor(2), [Answerer()], options=[("grpc.max_connection_age_ms", 100)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with GrpcClient(f"127.0.0.1:{port}", Connection()) as client:
            tally = send_until(route_for(client, "m", REQUESTS), lambda: len(peers) > 8)
    finally:
        server.stop(0).wait()
    assert (tally.errors, tally.first_error) == (0, "")
    assert len(tally.latencies) > 8


def test_tls_goes_through_a_proxys_tunnel(tmp_path):
    files, tunnels, served = Certificates.create(tmp_path), [], []

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            tunnels.append(b"".join(iter(self.rfile.readline, b"\r\n")))
            with socket.create_connection((route.host, route.port)) as upstream:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pump, args=[upstream, self.connection], daemon=True).start()
                pump(self.connection, upstream)

    with (
        http_server(lambda *_: served.append(1) or (200, {}, b"{}"), files) as url,
        HttpClient(url, Connection(token="secret-token", ca_cert=files.ca)) as client,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        route = replace(
            route_for(client, "m", REQUESTS), proxy=Proxy(*proxy.server_address, {}, tunnels=True)
        )
        tally = send_until(route, lambda: len(served) > 5)
        proxy.shutdown()
    assert (tally.errors, len(tally.latencies)) == (0, len(served))
    assert tunnels[0].startswith(f"CONNECT 127.0.0.1:{route.port} ".encode())
    assert b"secret-token" not in tunnels[0]
