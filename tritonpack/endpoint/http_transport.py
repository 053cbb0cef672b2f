"""HTTP requests with bounded replies, and the name of each way in which one fails."""

import html
import io
import json
import re
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import urllib3
from google.protobuf import json_format
from tritonclient import http
from urllib3 import exceptions

from tritonpack.endpoint.client import (
    MAX_REPLY_BYTES,
    MAX_TENSOR_REPLY_BYTES,
    Client,
)
from tritonpack.endpoint.connection import Connection, http_url
from tritonpack.endpoint.failures import EndpointError
from tritonpack.model.arrays import WIRE_FAULTS
from tritonpack.web import pool_for

_JSON = {"Content-Type": "application/json"}
_CONNECTIONS = 16
_CONNECT_SECONDS = 10
_BLOCK = 2**20


class HttpTransport(Client):
    protocol = "http"

    def __init__(self, address: str, connection: Connection) -> None:
        self.address, self.connection = http_url(address, connection), connection
        self.uses_tls = self.address.startswith("https:")
        self._pool = pool_for(self.address, connection.tls if self.uses_tls else None, _CONNECTIONS)
        self._has_streamed = False

    def close(self) -> None:
        self._pool.clear()

    def get_json(self, path: str) -> Any:
        with self.reading():
            return self.request("GET", path).json()

    def post_json(self, path: str, body: Mapping[str, Any]) -> Any:
        with self.reading():
            return self.request("POST", path, json.dumps(body).encode(), _JSON).json()

    def events(self, path: str, body: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Server-sent events, each as it arrives."""
        response = self.request("POST", path, json.dumps(body).encode(), _JSON, stream=True)
        deadline = time.monotonic() + self.connection.timeout
        blocks = self._blocks(response, MAX_REPLY_BYTES, lambda: deadline)
        with self.reading():
            for line in _lines(blocks):
                if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                    if "error" in (event := json.loads(data)):
                        raise self.failure("rejected", f"the server refused the request: {event['error']}")
                    yield event
                    deadline = time.monotonic() + self.connection.timeout

    def request(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        headers: Mapping[str, str] = {},
        *,
        timeout: float | None = None,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        response = self._send(method, path, body, headers, timeout, stream)
        if response.status != 200 or _is_html(response):
            raise self._refusal(response, path)
        return response

    def _probe(self, path: str, *, unknown_is_false: bool = False) -> bool:
        response = self._send("GET", path, b"", {}, None, False)
        says_no = response.status == 400 or (unknown_is_false and response.status == 404)
        if _is_html(response) or not (response.status == 200 or says_no):
            raise self._refusal(response, path)
        return response.status == 200

    def _send(
        self,
        method: str,
        path: str,
        body: bytes,
        headers: Mapping[str, str],
        timeout: float | None,
        stream: bool,
    ) -> urllib3.BaseHTTPResponse:
        seconds = timeout or self.connection.timeout
        deadline = time.monotonic() + seconds

        def attempt() -> urllib3.BaseHTTPResponse:
            return self._pool.request(
                method,
                self.address + path,
                body=body if method == "POST" else None,
                headers={**self.connection.all_headers, **headers},
                timeout=urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds),
                retries=False,
                redirect=False,
                preload_content=False,
            )

        with self._sending():
            try:
                response = attempt()
            except exceptions.ProtocolError:
                if not self._has_streamed:
                    raise
                # llama.cpp's server hangs up after a stream, without saying that it will.
                response = attempt()
        succeeded = response.status == 200 and not _is_html(response)
        if stream and succeeded:
            self._has_streamed = True
            return response
        limit = MAX_TENSOR_REPLY_BYTES if succeeded and path.endswith("/infer") else MAX_REPLY_BYTES
        content = io.BytesIO()
        content.writelines(self._blocks(response, limit, lambda: deadline))
        content.seek(0)
        return urllib3.HTTPResponse(
            content, response.headers, response.status, decode_content=False, enforce_content_length=False
        )

    def _blocks(
        self, response: urllib3.BaseHTTPResponse, limit: int, deadline: Callable[[], float]
    ) -> Iterator[bytes]:
        """The socket's own timeout never ends a reply that trickles, or one that goes on for ever."""
        size, promised = 0, response.length_remaining or 0
        try:
            with self._sending():
                while max(size, promised) <= limit and (block := response.read1(_BLOCK, decode_content=True)):
                    if time.monotonic() > deadline():
                        raise self.failure("timeout", "the server did not finish its answer in time")
                    size += len(block)
                    yield block
            if max(size, promised) > limit:
                raise self._too_long(limit)
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()

    @contextmanager
    def _sending(self) -> Iterator[None]:
        try:
            yield
        except exceptions.HTTPError as error:
            raise self._broken(error) from None

    @contextmanager
    def reading(self, whose: str = "Triton's") -> Iterator[None]:
        try:
            yield
        except (
            *WIRE_FAULTS,
            AttributeError,
            RecursionError,
            json_format.ParseError,
            http.InferenceServerException,
        ):
            raise self.failure("proxy", f"the server's reply is not in {whose} format") from None

    def _broken(self, error: exceptions.HTTPError) -> EndpointError:
        cause = next((one for one in (*error.args, error.__cause__) if isinstance(one, OSError)), error)
        if isinstance(error, exceptions.NameResolutionError):
            return self.failure("dns", f"the host's name does not resolve: {cause}")
        if isinstance(error, exceptions.SSLError) or isinstance(cause, ssl.SSLError):
            return self.failure("tls", f"TLS failed: {cause}")
        if isinstance(error, exceptions.NewConnectionError):
            return self.failure("refused", f"the connection was refused: {cause}")
        if isinstance(error, exceptions.TimeoutError):
            return self.failure("timeout", "the server did not answer in time")
        fix = "check that this is Triton's HTTP port, and the scheme; mutual TLS needs --client-cert"
        return self.failure("unavailable", f"the connection broke off: {cause}", fix=fix)

    def _refusal(self, response: urllib3.BaseHTTPResponse, path: str) -> EndpointError:
        status, said = response.status, _message(response)
        reply = f"HTTP {status} for {path}" + (f": {said}" if said else "")
        if status == 401:
            sent = (
                "the token was refused"
                if "authorization" in self.connection.all_headers
                else "no token was sent"
            )
            return self.failure("401", f"{sent}; {reply}")
        if status == 403:
            return self.failure("403", f"access is forbidden; {reply}")
        if 300 <= status < 400:
            return self.failure(
                "redirect", f"{reply}; it leads to {response.headers.get('Location', '').partition('?')[0]}"
            )
        if status == 404:
            return self.failure("404", f"not found; {reply}")
        if _is_html(response):
            return self.failure(
                "proxy", f"a proxy answered with an HTML page; {reply}", passing=status >= 500
            )
        if status in (429, 502, 503, 504):
            return self.failure("unavailable", f"the server is unavailable; {reply}")
        return self.failure("rejected", said or reply)


def _lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pieces: list[bytes] = []
    for block in blocks:
        *ends, rest = block.split(b"\n")
        for end in ends:
            yield b"".join([*pieces, end])
            pieces.clear()
        pieces.append(rest)
    yield b"".join(pieces)


def _is_html(response: urllib3.BaseHTTPResponse) -> bool:
    return "html" in response.headers.get("Content-Type", "")


def _message(response: urllib3.BaseHTTPResponse) -> str:
    text = response.data[:4000].decode(errors="replace")
    try:
        reply = json.loads(response.data)
        error = reply.get("error") or {
            "message": reply["message"]
        }  # OpenAI servers nest it, or leave it bare
        return str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        title = re.search(r"<title>(.*?)</title>", text, flags=re.IGNORECASE | re.DOTALL)
        return html.unescape(title[1] if title else re.sub(r"<[^>]*>", " ", text)).strip()[:200]
