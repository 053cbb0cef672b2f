"""The token benchmark: each client streams one answer after another."""

import secrets
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.generation import (
    PROMPT,
    OpenAiText,
    TritonText,
    generates_text,
    is_pipeline_step,
    openai_models,
)
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.readiness import keep_trying
from tritonpack.endpoint.text_test import TOKENS, joined, require_answer
from tritonpack.errors import UsageError, suggest
from tritonpack.model.signature import Signature
from tritonpack.progress import Event, Progress, silent
from tritonpack.records import Record
from tritonpack.workflows.bench.subject import Protocol, choose_protocol, one_client, ready_models
from tritonpack.workflows.endpoints import Endpoint, resolve_endpoint

Generator = TritonText | OpenAiText
_UNREACHABLE = ("dns", "refused", "tls", "timeout", "unavailable", "401")


class Milliseconds(Record):
    p50: float
    p95: float


class TextLevel(Record):
    concurrency: int
    requests: int
    output_tokens: int
    tokens_per_second: float
    """Of all clients together."""
    time_to_first_token_ms: Milliseconds
    time_per_output_token_ms: Milliseconds | None
    """After the first. None where no answer had a second token."""


class TextBenchmark(Record):
    address: str
    model: str
    routes: Literal["triton", "openai"]
    max_tokens: int
    levels: tuple[TextLevel, ...]


class _Answer(NamedTuple):
    first_token: float
    last_token: float
    """Both in seconds since the request."""
    tokens: int


def is_language_model(
    endpoint: Endpoint, model: str | None = None, *, protocol: Protocol | None = None, wait: float = 0
) -> bool:
    """With no name, whether all that the server offers is language models and their parts.

    Raises if the server cannot be reached within `wait` seconds.
    """
    with one_client(endpoint, choose_protocol(endpoint, protocol, None), silent) as client:
        try:
            return keep_trying(partial(_offers_text, client, model), time.monotonic() + wait)
        except EndpointError as error:
            if error.kind in _UNREACHABLE:
                raise
            return False  # a gateway may hide these routes, and the load test names any other fault


def _offers_text(client: Client, model: str | None) -> bool:
    try:
        signatures = _signatures(client, model)
    except EndpointError as error:
        with suppress(EndpointError):
            if error.kind == "404" and openai_models(client):
                return True
        # Triton refuses the metadata of a model that it is still loading.
        error.may_pass |= bool(model) and error.kind in ("404", "rejected")
        raise
    if not (offered := [one for one in signatures.values() if model or not is_pipeline_step(one)]):
        raise client.failure("not ready", "the server has no model that is ready", passing=True)
    return all(map(generates_text, offered))


def bench_text(
    endpoint: Endpoint | str,
    model: str | None = None,
    *,
    concurrency: Sequence[int] = (1, 4, 16),
    max_tokens: int = 64,
    requests: int = 4,
    prompt: str = PROMPT,
    progress: Progress = silent,
    **connection: Any,
) -> TextBenchmark:
    """Measure the endpoint's first HTTP address. Each client sends `requests`; any failure raises.

    With a URL or a target's name, `connection` takes `token`, `project_dir` and the like, as `smoke` does.
    """
    if isinstance(endpoint, str):
        endpoint = resolve_endpoint(endpoint, **connection)
    if not endpoint.http:
        raise UsageError("tokens are timed over HTTP, and no HTTP address is named", fix="give the URL")
    if not prompt.strip() or min(max_tokens, requests, min(concurrency, default=0)) < 1:
        raise UsageError("the prompt is empty, or a count is below 1", fix="give text, and counts from 1 up")
    with one_client(endpoint, "http", progress) as client:
        assert isinstance(client, HttpClient)
        generator = _generator(client, model)
        warm_up = joined(generator.stream(prompt, max(max_tokens, TOKENS)))
        require_answer(client, warm_up, "the stream", prompt)
    levels = []
    for clients in concurrency:
        progress(Event(f"measuring at concurrency {clients}"))
        levels.append(_measure(generator, clients, requests, prompt, max_tokens))
    return TextBenchmark(
        address=client.address,
        model=generator.model,
        routes="openai" if isinstance(generator, OpenAiText) else "triton",
        max_tokens=max_tokens,
        levels=tuple(levels),
    )


def _signatures(client: Client, model: str | None) -> dict[str, Signature]:
    return {name: client.signature(name) for name in ([model] if model else ready_models(client))}


def _generator(client: HttpClient, model: str | None) -> Generator:
    try:
        signatures = _signatures(client, model)
    except EndpointError as error:
        if error.kind != "404" or (listed := openai_models(client)) is None:
            raise
        return OpenAiText(client, _choose(model, listed, client))
    name = _choose(model, [name for name, one in signatures.items() if generates_text(one)], client)
    if not client.config(name).model_transaction_policy.decoupled:
        problem = f'"{name}" does not stream, so its tokens cannot be timed'
        raise UsageError(problem, where=client.address, fix="build it with  llm.streaming = true")
    return TritonText(client, name, "", signatures[name], decoupled=True)


def _choose(model: str | None, names: list[str], client: HttpClient) -> str:
    if model in names or (not model and len(names) == 1):
        return model or names[0]
    problem = f'there is no language model "{model}"' if model else f"there are {len(names)} language models"
    raise UsageError(problem, where=client.address, fix=f"name one with -m; {suggest(model or '', names)}")


def _measure(generator: Generator, clients: int, requests: int, prompt: str, max_tokens: int) -> TextLevel:
    stopped = threading.Event()

    def converse(_: int) -> list[_Answer]:
        with HttpClient(generator.client.address, generator.client.connection) as client:
            own = replace(generator, client=client)
            return [_time_answer(own, prompt, max_tokens) for _ in range(requests) if not stopped.is_set()]

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        try:
            answers = [answer for batch in pool.map(converse, range(clients)) for answer in batch]
        finally:
            stopped.set()
    seconds, tokens = time.perf_counter() - started, sum(answer.tokens for answer in answers)
    gaps = [(one.last_token - one.first_token) / (one.tokens - 1) for one in answers if one.tokens > 1]
    return TextLevel(
        concurrency=clients,
        requests=len(answers),
        output_tokens=tokens,
        tokens_per_second=round(tokens / seconds, 1),
        time_to_first_token_ms=_percentiles([answer.first_token for answer in answers]),
        time_per_output_token_ms=_percentiles(gaps) if gaps else None,
    )


def _time_answer(generator: Generator, prompt: str, max_tokens: int) -> _Answer:
    prompt = f"{secrets.randbelow(10**6)}. {prompt}"  # so that the server cannot reuse a cached prefix
    started, pieces, arrivals = time.perf_counter(), [], []
    for piece in generator.stream(prompt, max_tokens):
        pieces.append(piece)
        arrivals += [time.perf_counter() - started] * piece.tokens
    if not arrivals:
        raise generator.client.failure("wrong answer", "the stream holds no token", fix="try another prompt")
    counted = next((piece.total_tokens for piece in reversed(pieces) if piece.total_tokens), len(arrivals))
    return _Answer(arrivals[0], arrivals[-1], counted)


def _percentiles(seconds: list[float]) -> Milliseconds:
    p50, p95 = np.percentile(seconds, [50, 95]) * 1000
    return Milliseconds(p50=round(p50, 2), p95=round(p95, 2))
