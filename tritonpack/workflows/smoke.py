import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from tritonpack.endpoint.expectation import Expectation, from_release, from_repository
from tritonpack.endpoint.smoke import SmokeReport, SmokeTest
from tritonpack.errors import TritonpackError, UsageError, suggest
from tritonpack.paths import is_file
from tritonpack.store.served import read_current
from tritonpack.store.store import MARKER
from tritonpack.workflows.endpoints import resolve_endpoint
from tritonpack.workflows.stores import resolve_store


def smoke(
    url: str | None = None,
    *,
    grpc: str | Sequence[str] = (),
    models: Sequence[str] = (),
    repo: str | Path | None = None,
    samples: str | Path | None = None,
    expected: str | Path | None = None,
    token: str | None = None,
    token_file: str | Path | None = None,
    headers: Mapping[str, str] = {},
    header_env: Mapping[str, str] = {},
    ca_cert: str | Path | None = None,
    client_cert: str | Path | None = None,
    client_key: str | Path | None = None,
    wait: float = 0,
    timeout: float = 60,
    max_latency_ms: float | None = None,
    project_dir: str | Path = ".",
) -> SmokeReport:
    """Test a server, or every replica of a target. Failed checks are in the report; they do not raise.

    `repo` is a repository or a store that says what should be served. A target's own store is the default.
    """
    endpoint = resolve_endpoint(
        url,
        grpc=grpc,
        token=token,
        token_file=token_file,
        headers=headers,
        header_env=header_env,
        ca_cert=ca_cert,
        client_cert=client_cert,
        client_key=client_key,
        timeout=timeout,
        project_dir=project_dir,
    )
    expectations = read_expectations(repo or (url if endpoint.target else None), models, project_dir)
    if expected and not samples:
        raise UsageError("--expected holds the outputs for --samples, which is missing", fix="add --samples")
    if samples:
        if len(expectations) != 1:
            raise UsageError("--samples are for one model", fix="name it with -m")
        expectations = [
            replace(expectations[0], samples=Path(samples), expected=Path(expected) if expected else None)
        ]
    with ExitStack() as stack:
        clients = [stack.enter_context(client) for client in endpoint.clients()]
        return SmokeTest(expectations, time.monotonic() + wait, max_latency_ms).run(clients)


def read_expectations(
    repo: str | Path | None, models: Sequence[str], project_dir: str | Path
) -> list[Expectation]:
    if repo is None:
        return [Expectation(name) for name in dict.fromkeys(models)]
    found = resolve_store(repo, project_dir=project_dir)
    if found.target or "://" in str(repo) or is_file(Path(repo) / MARKER):
        served = read_current(found.store, found.project).models
        return from_release(served[name] for name in _chosen(list(served), models, found.store))
    expectations = {one.name: one for one in from_repository(Path(repo))}
    return [expectations[name] for name in _chosen(list(expectations), models, repo)]


def _chosen(present: list[str], models: Sequence[str], where: object) -> list[str]:
    if not present:
        raise TritonpackError("there is no model to test", where=where, fix="build or publish one first")
    for name in models:
        if name not in present:
            raise UsageError(f'there is no model "{name}"', where=where, fix=suggest(name, present))
    return list(dict.fromkeys(models)) or present
