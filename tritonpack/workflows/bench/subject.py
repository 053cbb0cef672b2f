"""Which server and model to put under load, and with which samples."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.model_test import ModelTest
from tritonpack.endpoint.readiness import keep_trying
from tritonpack.errors import UsageError, suggest
from tritonpack.progress import Event, Progress
from tritonpack.workflows.endpoints import Endpoint
from tritonpack.workflows.smoke import read_expectations

Protocol = Literal["http", "grpc"]


def choose_protocol(endpoint: Endpoint, asked: Protocol | None, grpc: str | None) -> Protocol:
    return asked or ("grpc" if grpc or not endpoint.http else "http")


def one_client(endpoint: Endpoint, protocol: Protocol, progress: Progress) -> HttpClient | GrpcClient:
    """Triton keeps its statistics for each replica, so only the first is measured."""
    if not (addresses := endpoint.http if protocol == "http" else endpoint.grpc):
        fix = (
            "give a URL" if protocol == "http" else "give --grpc ADDRESS, or add  grpc = [...]  to the target"
        )
        raise UsageError(f"no {protocol} address is named", fix=fix)
    first = replace(endpoint, http=endpoint.http[:1], grpc=endpoint.grpc[:1])
    client = first.http_clients()[0] if protocol == "http" else first.grpc_clients()[0]
    if len(addresses) > 1:
        progress(Event(f"measuring {client.address}, the first of {len(addresses)} replicas"))
    return client


def await_model(client: Client, model: str | None, seconds: float) -> None:
    """Give a server that is starting this long to have the model, or any, ready."""

    def look() -> None:
        if not (client.is_model_ready(model) if model else ready_models(client)):
            raise client.failure("not ready", "")

    if seconds:
        with suppress(EndpointError):  # the next request names what is wrong
            keep_trying(look, time.monotonic() + seconds)


def ready_models(client: Client) -> list[str]:
    return list(dict.fromkeys(row.name for row in client.index() if row.state == "READY"))


def expect(
    client: Client,
    model: str | None,
    repo: str | Path | None,
    samples: str | Path | None,
    project_dir: str | Path,
) -> Expectation:
    """Of a model that is ready. Its version is left open, as most clients leave it."""
    found = {one.name: one for one in read_expectations(repo, [model] if model else [], project_dir)}
    if not (names := list(found) or ready_models(client)):
        raise client.failure("no model", "the server has no model that is ready")
    if len(names) > 1:
        raise UsageError(f"there are {len(names)} models: {', '.join(names[:30])}", fix="name one with -m")
    chosen = replace(
        found.get(names[0], Expectation(names[0])), versions=(), samples=Path(samples) if samples else None
    )
    _require_ready(client, chosen)
    return chosen


def _require_ready(client: Client, expectation: Expectation) -> None:
    try:
        ModelTest(client, expectation).ready()
    except EndpointError as error:
        if error.kind in ("not ready", "404"):
            error.fix = (
                _other_models(client, expectation.name) or "load the model, and check the URL's path prefix"
            )
        raise


def _other_models(client: Client, name: str) -> str:
    try:
        names = ready_models(client)
    except EndpointError:
        return ""
    return client.connection.redact(suggest(name, names)) if names else ""
