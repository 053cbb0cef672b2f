"""Triton over HTTP. tritonclient encodes the tensors; its own transport hides the status of a refusal."""

import html
import io
import json
import re
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import numpy as np
import urllib3
from google.protobuf import json_format
from tritonclient import http
from urllib3 import exceptions

from tritonpack.endpoint.client import (
    MAX_REPLY_BYTES,
    MAX_TENSOR_REPLY_BYTES,
    NO_PARAMETERS,
    ON_THE_WIRE,
    Client,
    IndexRow,
    Parameters,
    Places,
    Reply,
    index_from,
    signature_from,
)
from tritonpack.endpoint.connection import Connection, http_url
from tritonpack.endpoint.failures import EndpointError
from tritonpack.model import dtypes
from tritonpack.model.arrays import WIRE_FAULTS, Arrays, encode_strings, numpy_type
from tritonpack.model.signature import Signature
from tritonpack.repository.config import Config, schema
from tritonpack.web import pool_for

JSON_LENGTH = "Inference-Header-Content-Length"
_JSON = {"Content-Type": "application/json"}
_CONNECTIONS = 16
_CONNECT_SECONDS = 10
_BLOCK = 2**20


class HttpClient(Client):
    protocol = "http"

    def __init__(self, address: str, connection: Connection) -> None:
        self.address, self.connection = http_url(address, connection), connection
        self.uses_tls = self.address.startswith("https:")
        self._pool = pool_for(self.address, connection.tls if self.uses_tls else None, _CONNECTIONS)
        self._has_streamed = False

    def close(self) -> None:
        self._pool.clear()

    def is_live(self) -> bool:
        return self._probe("/v2/health/live")

    def is_ready(self) -> bool:
        return self._probe("/v2/health/ready")

    def is_model_ready(self, model: str, version: str = "") -> bool:
        return self._probe(f"{model_path(model, version)}/ready", unknown_is_false=True)

    def signature(self, model: str, version: str = "") -> Signature:
        with self.reading():
            return signature_from(self.get_json(model_path(model, version)))

    def versions(self, model: str) -> tuple[int, ...]:
        """Those that are ready."""
        with self.reading():
            return tuple(sorted(map(int, self.get_json(model_path(model)).get("versions", []))))

    def config(self, model: str, version: str = "") -> Config:
        with self.reading():
            fields = self.get_json(f"{model_path(model, version)}/config")
            return json_format.ParseDict(fields, schema.ModelConfig(), ignore_unknown_fields=True)

    def index(self) -> list[IndexRow]:
        with self.reading():
            return index_from(self.request("POST", "/v2/repository/index").json())

    def load(self, model: str, timeout: float, config: Config | None = None) -> None:
        """Blocks until Triton has tried. `config` overrides the repository's until the model is unloaded."""
        override = json_format.MessageToJson(config, preserving_proto_field_name=True) if config else None
        body = json.dumps({"parameters": {"config": override}}).encode() if override else b""
        self.request("POST", f"/v2/repository/models/{quote(model, safe='')}/load", body, timeout=timeout)

    def unload(self, model: str) -> None:
        self.request("POST", f"/v2/repository/models/{quote(model, safe='')}/unload")

    def share(self, region: str, size: int) -> None:
        body = json.dumps({"key": f"/{region}", "offset": 0, "byte_size": size}).encode()
        self.request("POST", f"/v2/systemsharedmemory/region/{region}/register", body)

    def unshare(self, region: str) -> None:
        self.request("POST", f"/v2/systemsharedmemory/region/{region}/unregister")

    def infer(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> Reply:
        response = self.request(
            "POST", f"{model_path(model, version)}/infer", *encode_request(inputs, parameters)
        )
        with self.reading():
            length = int(response.headers[JSON_LENGTH]) if JSON_LENGTH in response.headers else None
            result = http.InferenceServerClient.parse_response_body(response.data, header_length=length)
            reply = result.get_response()
            arrays = {output["name"]: result.as_numpy(output["name"]) for output in reply.get("outputs", [])}
            outputs = {
                name: encode_strings(one) if one.dtype == object else one for name, one in arrays.items()
            }
            return Reply(reply.get("model_version", ""), outputs)

    def stream(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> list[Reply]:
        """The generate route carries flat lists, so the outputs come back without their shapes."""
        body = {name: _json_values(array) for name, array in inputs.items()} | dict(parameters)
        types = {tensor.name: tensor.dtype for tensor in self.signature(model, version).outputs}
        with self.reading():
            return [
                Reply(
                    event.get("model_version", ""),
                    {name: _array(event[name], types[name]) for name in types if name in event},
                )
                for event in self.events(f"{model_path(model, version)}/generate_stream", body)
            ]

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
                response = (
                    attempt()
                )  # llama.cpp's server hangs up after a stream, without saying that it will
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


def model_path(model: str, version: str = "") -> str:
    return f"/v2/models/{quote(model, safe='')}" + (f"/versions/{version}" if version else "")


def encode_request(
    inputs: Arrays, parameters: Parameters = NO_PARAMETERS, places: Places = ON_THE_WIRE
) -> tuple[bytes, dict[str, str]]:
    """A body and its headers, in the binary extension: FP16 and BF16 cannot travel as JSON."""
    tensors = []
    for name, array in inputs.items():
        tensors.append(tensor := http.InferInput(name, list(array.shape), dtypes.from_numpy(array.dtype)))
        if place := places.get(name):
            tensor.set_shared_memory(place.region, place.size, place.offset)
        else:
            tensor.set_data_from_numpy(array)
    body, length = http.InferenceServerClient.generate_request_body(tensors, **parameters)
    return body, {"Content-Type": "application/octet-stream", JSON_LENGTH: str(length or len(body))}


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


def _json_values(array: Any) -> Any:
    values = [
        item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()
    ]
    return values[0] if len(values) == 1 else values


def _array(values: Any, dtype: str) -> Any:
    array = np.array(values, numpy_type(dtype), ndmin=1)
    return encode_strings(array) if dtype == "BYTES" else array
