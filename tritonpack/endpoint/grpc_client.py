"""Triton over gRPC."""

import os
import re
from typing import Any

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC would print each failure that we also report

import grpc
from google.protobuf import json_format
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc import service_pb2_grpc

from tritonpack.endpoint.client import (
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
from tritonpack.endpoint.connection import Connection, grpc_address
from tritonpack.endpoint.failures import EndpointError, Kind
from tritonpack.model import dtypes
from tritonpack.model.arrays import WIRE_FAULTS, Arrays, from_wire, to_wire
from tritonpack.model.signature import Signature
from tritonpack.repository.config import Config

_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),  # a new client is a new connection
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
_BY_STATUS: dict[str, tuple[Kind, str]] = {
    "UNAUTHENTICATED": ("401", "the token is missing or was refused"),
    "PERMISSION_DENIED": ("403", "access is forbidden"),
    "DEADLINE_EXCEEDED": ("timeout", "the server did not answer in time"),
    "NOT_FOUND": ("404", "not found"),
}
_NOT_GRPC = r"http1\.x|http2 header with status|SETTINGS frame|content-type|Failed parsing HTTP/2|ALPN"
_BY_WORDS: list[tuple[str, Kind, str]] = [
    (r"status: 404|unknown model", "404", "not found"),
    (r"protocol is restricted", "403", "access is forbidden"),
    (_NOT_GRPC, "proxy", "this is a proxy or a port that does not speak gRPC"),
    (r"resolving|DNS resolution|name resolution", "dns", "the host's name does not resolve"),
    (r"handshake|SSL|TLS|certificate|peer verification|Hostname Verification", "tls", "TLS failed"),
    (r"Connection refused", "refused", "the connection was refused"),
]
_PARAMETER_FIELDS = {bool: "bool_param", int: "int64_param", str: "string_param"}


class GrpcClient(Client):
    protocol = "grpc"

    def __init__(self, address: str, connection: Connection, *, tls_by_default: bool = False) -> None:
        self.address, self.uses_tls = grpc_address(address, tls_by_default=tls_by_default)
        self.connection = connection
        self.metadata = tuple(connection.all_headers.items())
        if self.uses_tls:
            key = connection.client_key or connection.client_cert
            files = [path and path.read_bytes() for path in (connection.ca_cert, key, connection.client_cert)]
            self.channel = grpc.secure_channel(self.address, grpc.ssl_channel_credentials(*files), _OPTIONS)
        else:
            self.channel = grpc.insecure_channel(self.address, _OPTIONS)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)

    def close(self) -> None:
        self.channel.close()

    def is_live(self) -> bool:
        return bool(self._call("ServerLive").live)

    def is_ready(self) -> bool:
        return bool(self._call("ServerReady").ready)

    def is_model_ready(self, model: str, version: str = "") -> bool:
        return bool(self._call("ModelReady", name=model, version=version).ready)

    def signature(self, model: str, version: str = "") -> Signature:
        return signature_from(_as_dict(self._call("ModelMetadata", name=model, version=version)))

    def config(self, model: str, version: str = "") -> Config:
        return self._call("ModelConfig", name=model, version=version).config

    def index(self) -> list[IndexRow]:
        return index_from(_as_dict(self._call("RepositoryIndex"))["models"])

    def share(self, region: str, size: int) -> None:
        self._call("SystemSharedMemoryRegister", name=region, key=f"/{region}", byte_size=size)

    def unshare(self, region: str) -> None:
        self._call("SystemSharedMemoryUnregister", name=region)

    def infer(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> Reply:
        return self._reply(self._send("ModelInfer", encode_request(model, inputs, version, parameters)))

    def stream(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> list[Reply]:
        request = encode_request(model, inputs, version, parameters)
        stream, responses, size = self._send("ModelStreamInfer", iter([request])), [], 0
        try:
            for response in stream:
                responses.append(response)
                if (size := size + response.ByteSize()) > MAX_TENSOR_REPLY_BYTES:
                    stream.cancel()
                    raise self._too_long(MAX_TENSOR_REPLY_BYTES)
        except grpc.RpcError as error:
            raise self.named(error) from None
        for response in responses:
            if response.error_message:
                raise self.failure("rejected", response.error_message)
        return [
            self._reply(response.infer_response) for response in responses if response.infer_response.outputs
        ]

    def named(self, error: Any) -> EndpointError:
        status, details = error.code().name, error.details() or ""
        if status in _BY_STATUS:
            kind, what = _BY_STATUS[status]
            return self.failure(kind, f"{what}; {status}: {details}")
        if status in ("UNAVAILABLE", "UNKNOWN", "UNIMPLEMENTED") or "http2 header" in details:
            for words, kind, what in _BY_WORDS:
                if re.search(words, details):
                    return self.failure(
                        kind, f"{what}; {details}", passing=bool(re.search(r"\b50[234]\b", details))
                    )
        if status == "UNAVAILABLE":
            fix = "check that this is the gRPC port, and whether it needs TLS: write https:// or http:// before it"
            return self.failure("unavailable", f"the server is unavailable; {details}", fix=fix)
        return self.failure("rejected", details or status)

    def _reply(self, response: Any) -> Reply:
        contents = zip(response.outputs, response.raw_output_contents, strict=False)
        try:
            outputs = {one.name: from_wire(raw, one.datatype, one.shape) for one, raw in contents}
        except WIRE_FAULTS:
            raise self.failure("proxy", "the server's reply is not in Triton's format") from None
        return Reply(response.model_version, outputs)

    def _call(self, method: str, **fields: str | int) -> Any:
        return self._send(method, getattr(messages, f"{method}Request")(**fields))

    def _send(self, method: str, request: object) -> Any:
        try:
            return getattr(self._stub, method)(
                request, metadata=self.metadata, timeout=self.connection.timeout
            )
        except grpc.RpcError as error:
            raise self.named(error) from None


def encode_request(
    model: str,
    inputs: Arrays,
    version: str = "",
    parameters: Parameters = NO_PARAMETERS,
    places: Places = ON_THE_WIRE,
) -> Any:
    request = messages.ModelInferRequest(model_name=model, model_version=version)
    for name, array in inputs.items():
        tensor = request.inputs.add(name=name, datatype=dtypes.from_numpy(array.dtype), shape=array.shape)
        if place := places.get(name):
            tensor.parameters["shared_memory_region"].string_param = place.region
            tensor.parameters["shared_memory_offset"].int64_param = place.offset
            tensor.parameters["shared_memory_byte_size"].int64_param = place.size
        else:
            request.raw_input_contents.append(to_wire(array))
    for name, value in parameters.items():
        setattr(request.parameters[name], _PARAMETER_FIELDS[type(value)], value)
    return request


def _as_dict(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)
