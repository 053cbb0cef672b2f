"""Ask for text: over Triton's generate routes or gRPC, and over the OpenAI routes of `trtllm-serve`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient, model_path
from tritonpack.model.arrays import encode_strings, numpy_type
from tritonpack.model.signature import Signature

PROMPT = "Here are the numbers up to one hundred, in words: one, two, three, four,"
"""A base model and a chat model will both go on with it, and at length."""

_LENGTH_INPUTS = {"max_tokens", "sampling_param_max_tokens"}
_PIPELINE_INPUTS = [{"QUERY", "REQUEST_OUTPUT_LEN"}, {"input_ids", "request_output_len"}, {"TOKENS_BATCH"}]


class Piece(NamedTuple):
    """One event of a stream."""

    text: str
    tokens: int = 1
    total_tokens: int | None = None
    """The server's own count for the whole answer, where it gives one."""


def generates_text(signature: Signature) -> bool:
    inputs = {tensor.name for tensor in signature.inputs}
    has_output = any(tensor.name == "text_output" for tensor in signature.outputs)
    return has_output and "text_input" in inputs and bool(inputs & _LENGTH_INPUTS)


def is_pipeline_step(signature: Signature) -> bool:
    """Whether it is one of the three models behind NVIDIA's ensemble, which take no made-up input."""
    return any(names <= {tensor.name for tensor in signature.inputs} for names in _PIPELINE_INPUTS)


@dataclass(frozen=True)
class TritonText:
    client: Client
    model: str
    version: str
    signature: Signature
    decoupled: bool

    def generate(self, prompt: str, tokens: int) -> str:
        fields = self._fields(prompt, tokens, stream=False)
        if not isinstance(self.client, HttpClient):
            return "".join(self._over_grpc(fields))
        return _text(self.client.post_json(f"{self._path}/generate", fields), self.client)

    def stream(self, prompt: str, tokens: int) -> Iterator[Piece]:
        """Only over HTTP does each piece come as it is sent."""
        fields = self._fields(prompt, tokens, stream=self.decoupled)
        if not isinstance(self.client, HttpClient):
            return map(Piece, self._over_grpc(fields))
        events = self.client.events(f"{self._path}/generate_stream", fields)
        return (Piece(_text(event, self.client)) for event in events if "text_output" in event)

    @property
    def _path(self) -> str:
        return model_path(self.model, self.version)

    def _fields(self, prompt: str, tokens: int, *, stream: bool) -> dict[str, Any]:
        """The two layouts name their inputs differently, and Triton refuses a name that it does not know."""
        wanted = {
            "text_input": prompt,
            **dict.fromkeys([*_LENGTH_INPUTS, "min_tokens"], tokens),
            **dict.fromkeys(["stream", "streaming"], stream),
            **dict.fromkeys(["exclude_input_in_output", "sampling_param_exclude_input_from_output"], True),
        }
        return {one.name: wanted[one.name] for one in self.signature.inputs if one.name in wanted}

    def _over_grpc(self, fields: Mapping[str, Any]) -> list[str]:
        inputs = {}
        for tensor in (tensor for tensor in self.signature.inputs if tensor.name in fields):
            array = np.full([1] * len(tensor.dims), fields[tensor.name], numpy_type(tensor.dtype))
            inputs[tensor.name] = encode_strings(array) if tensor.dtype == "BYTES" else array
        request = (self.model, inputs, self.version)
        replies = self.client.stream(*request) if self.decoupled else [self.client.infer(*request)]
        texts = (reply.outputs["text_output"] for reply in replies if "text_output" in reply.outputs)
        return [b"".join(text.flat[:1]).decode(errors="replace") for text in texts]


def _text(reply: Any, client: HttpClient) -> str:
    with client.reading():
        text = reply["text_output"]
        return "".join(text[:1] if isinstance(text, list) else text)


@dataclass(frozen=True)
class OpenAiText:
    client: HttpClient
    model: str

    def generate(self, prompt: str, tokens: int) -> str:
        reply = self.client.post_json(_route(self.client, "completions"), self._body(tokens, prompt=prompt))
        with self.client.reading("OpenAI's"):
            return "".join(reply["choices"][0]["text"])

    def chat(self, prompt: str, tokens: int) -> str:
        body = self._body(tokens, messages=[{"role": "user", "content": prompt}])
        reply = self.client.post_json(_route(self.client, "chat/completions"), body)
        with self.client.reading("OpenAI's"):
            message = reply["choices"][0]["message"]
            return "".join(message.get("content") or message.get("reasoning_content") or "")

    def stream(self, prompt: str, tokens: int) -> Iterator[Piece]:
        body = self._body(tokens, prompt=prompt, stream=True, stream_options={"include_usage": True})
        for event in self.client.events(_route(self.client, "completions"), body):
            with self.client.reading("OpenAI's"):
                text = "".join(choice.get("text") or "" for choice in event.get("choices", [])[:1])
                total = (event.get("usage") or {}).get("completion_tokens")
                piece = Piece(text, int(bool(text)), int(total) if total else None)
            yield piece

    def _body(self, tokens: int, **fields: object) -> dict[str, object]:
        return {"model": self.model, "max_tokens": tokens, "temperature": 0, **fields}


def openai_models(client: Client) -> list[str] | None:
    """What the server lists, or None if it has no OpenAI routes."""
    if not isinstance(client, HttpClient):
        return None
    try:
        listing = client.get_json(_route(client, "models"))
        with client.reading("OpenAI's"):
            return [str(entry["id"]) for entry in listing["data"]]
    except EndpointError as error:
        if error.kind in ("404", "proxy") and not error.may_pass:
            return None
        raise


def _route(client: HttpClient, name: str) -> str:
    """OpenAI's own clients are given an address that ends in /v1, so people type that too."""
    return f"/{name}" if client.address.endswith("/v1") else f"/v1/{name}"
