"""Encode each request once, with the address, credentials and proxy that the client would use."""

import struct
from collections.abc import Sequence
from itertools import repeat

import hpack
import urllib3

from tritonpack.endpoint import grpc_client, http_client
from tritonpack.endpoint.client import ON_THE_WIRE, Places
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.orders import Proxy, Route
from tritonpack.errors import UsageError
from tritonpack.model.arrays import Arrays
from tritonpack.web import pool_for

_INFER = "/inference.GRPCInferenceService/ModelInfer"
_GRPC_PREFIX = struct.Struct(">?I")
"""Whether the message is compressed, and its length."""


def route_for(
    client: HttpClient | GrpcClient, model: str, requests: Sequence[Arrays], places: Sequence[Places] = ()
) -> Route:
    connection, is_http = client.connection, isinstance(client, HttpClient)
    if is_http:
        url = urllib3.util.parse_url(f"{client.address}{http_client.model_path(model)}/infer")
    else:
        url = urllib3.util.parse_url(f"https://{client.address}")
    proxy = _proxy_for(url)
    return Route(
        host=(url.host or "").strip("[]"),
        port=url.port or (443 if client.uses_tls else 80),
        proxy=proxy,
        certificates={name: getattr(connection, name) for name in ("ca_cert", "client_cert", "client_key")}
        if client.uses_tls
        else None,
        timeout=connection.timeout,
        messages=[
            _http_message(url, proxy, connection.all_headers, inputs, shared)
            if is_http
            else _grpc_message(model, inputs, shared)
            for inputs, shared in zip(requests, places or repeat(ON_THE_WIRE), strict=False)
        ],
        grpc_headers=None if is_http else _grpc_headers(client),
    )


def _proxy_for(url: urllib3.util.Url) -> Proxy | None:
    pool = pool_for(url.url)
    if not (isinstance(pool, urllib3.ProxyManager) and pool.proxy):
        return None
    if pool.proxy.scheme != "http":
        fix = "name it with http://, or list the server in NO_PROXY"
        raise UsageError("load cannot be sent through a proxy that is itself reached over TLS", fix=fix)
    return Proxy(
        pool.proxy.host or "", pool.proxy.port or 80, dict(pool.proxy_headers), url.scheme == "https"
    )


def _http_message(
    url: urllib3.util.Url, proxy: Proxy | None, headers: dict[str, str], inputs: Arrays, places: Places
) -> bytes:
    body, own = http_client.encode_request(inputs, places=places)
    forwarding = proxy if proxy and not proxy.tunnels else None
    fields = {"host": url.netloc, "user-agent": "tritonpack", **headers, **own, "content-length": len(body)}
    lines = [
        f"POST {url.url if forwarding else url.request_uri} HTTP/1.1",
        *(
            f"{name}: {value}"
            for name, value in (fields | (forwarding.headers if forwarding else {})).items()
        ),
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


def _grpc_message(model: str, inputs: Arrays, places: Places) -> bytes:
    message: bytes = grpc_client.encode_request(model, inputs, places=places).SerializeToString()
    return _GRPC_PREFIX.pack(False, len(message)) + message


def _grpc_headers(client: HttpClient | GrpcClient) -> bytes:
    fields = {
        ":method": "POST",
        ":scheme": "https" if client.uses_tls else "http",
        ":path": _INFER,
        ":authority": client.address,
        "content-type": "application/grpc",
        "te": "trailers",
        **client.connection.all_headers,
    }
    # Fields that are never indexed leave no state behind, so one block serves every call.
    return hpack.Encoder().encode([(name, value, True) for name, value in fields.items()], huffman=False)
