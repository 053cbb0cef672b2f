"""Triton over HTTP. tritonclient encodes the tensors; its own transport hides the status of a refusal."""

import json
from typing import Any
from urllib.parse import quote

import numpy as np
from google.protobuf import json_format
from tritonclient import http

from tritonpack.endpoint.client import (
    NO_PARAMETERS,
    ON_THE_WIRE,
    IndexRow,
    Parameters,
    Places,
    Reply,
    index_from,
    signature_from,
)
from tritonpack.endpoint.http_transport import HttpTransport
from tritonpack.model import dtypes
from tritonpack.model.arrays import Arrays, encode_strings, numpy_type
from tritonpack.model.signature import Signature
from tritonpack.repository.config import Config, schema

JSON_LENGTH = "Inference-Header-Content-Length"


class HttpClient(HttpTransport):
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


def _json_values(array: Any) -> Any:
    values = [
        item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.ravel().tolist()
    ]
    return values[0] if len(values) == 1 else values


def _array(values: Any, dtype: str) -> Any:
    array = np.array(values, numpy_type(dtype), ndmin=1)
    return encode_strings(array) if dtype == "BYTES" else array
