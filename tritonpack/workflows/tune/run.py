from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tritonpack.endpoint.connection import Connection, http_url
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.inputs import RequestForm, UnfitModelError
from tritonpack.errors import UsageError, suggest
from tritonpack.paths import exists, is_file
from tritonpack.progress import Event, Progress, silent
from tritonpack.project.file import PROJECT_FILE, Project, load_project
from tritonpack.server.installation import find_installation
from tritonpack.server.triton import LocalTriton
from tritonpack.workflows.bench.levels import require_positive
from tritonpack.workflows.bench.subject import Protocol, await_model, expect, one_client
from tritonpack.workflows.build.run import build
from tritonpack.workflows.endpoints import Endpoint, resolve_endpoint
from tritonpack.workflows.tune.overrides import Overrides
from tritonpack.workflows.tune.project_lines import Changes, write_changes
from tritonpack.workflows.tune.report import TunedModel, Tuning
from tritonpack.workflows.tune.tuner import Tuner

_LOAD_SECONDS = 900
_LOCAL_NOTE = (
    "measured on this machine's Python-based backend, which spends more on each batch than Triton's native "
    "one and shares the cores with the client; that can favour more instances and a longer delay, so "
    "confirm with  tritonpack tune TARGET  on a staging server"
)


def tune(
    url: str | None = None,
    *,
    latency_budget_ms: float,
    models: Sequence[str] = (),
    write: bool = False,
    backend: str | None = None,
    grpc: str | None = None,
    protocol: Protocol | None = None,
    samples: str | Path | None = None,
    shapes: Mapping[str, Sequence[int]] = {},
    batch_size: int = 1,
    shared_memory: bool = False,
    max_instances: int = 8,
    time_limit: float = 150,
    processes: int | None = None,
    wait: float = 0,
    dry_run: bool = False,
    project_dir: str | Path = ".",
    progress: Progress = silent,
    **connection: Any,
) -> Tuning:
    """Find each model's config with the most throughput within a p95 of `latency_budget_ms`.

    With no `url`, the project is built and served on this machine. A server or target that is named must be in
    explicit mode, and is put back afterwards. `connection` takes `token`, `headers` and the like, as `smoke` does.
    """
    require_positive(
        {
            "--latency-budget": latency_budget_ms,
            "--time-limit": time_limit,
            "--max-instances": max_instances,
            "--timeout": connection.get("timeout"),
        }
    )
    path = Path(project_dir) / PROJECT_FILE
    project = load_project(project_dir) if write or is_file(path) or not (url and models) else Project()
    names = _models_to_tune(project, models, must_be_listed=write or not url)
    _refuse_mixed_flags(url, grpc, backend, len(names) > 1 and bool(samples or shapes))
    if not url:
        _refuse_credentials(connection)
    if samples and not exists(Path(samples)):
        raise UsageError("--samples: there is no such file", where=samples, fix="check the path")
    staging = resolve_endpoint(url, grpc=grpc or (), project_dir=project_dir, **connection) if url else None
    result = Tuning(server=_describe(staging), latency_budget_ms=latency_budget_ms)
    if dry_run:
        return result.model_copy(update={"would_tune": tuple(names)})

    tuner = Tuner(
        project,
        latency_budget_ms,
        RequestForm(shapes, batch_size, shared_memory),
        max_instances,
        time_limit,
        processes,
        progress,
    )
    job = _Job(tuner, protocol or ("grpc" if grpc else "http"), samples, wait, project_dir)
    if staging:
        release = url if staging.target and not samples else None
        tune_one = partial(job.on_staging, staging, release)
    else:
        settings: dict[str, Any] = {"backend": backend} if backend else {}
        repository = build(models=names, project_dir=project_dir, progress=progress, **settings).repository
        local = Connection(timeout=connection.get("timeout", Connection.timeout))
        tune_one = partial(job.on_this_machine, repository, local)
    for model, changes in _outcomes(tune_one, names, progress, may_skip=not models):
        if write and changes:
            write_changes(path, model.name, changes)
            result = result.model_copy(update={"written": path})
        result = result.model_copy(update={"models": (*result.models, model)})
    return result


Outcome = tuple[TunedModel, Changes]


def _outcomes(
    tune_one: Callable[[str], Outcome], names: Sequence[str], progress: Progress, *, may_skip: bool
) -> Iterator[Outcome]:
    """Only a served config shows that a model folder is an ensemble, streams or keeps state."""
    skipped = 0
    for name in names:
        try:
            yield tune_one(name)
        except UnfitModelError as error:
            skipped += 1
            if not may_skip or skipped == len(names):
                raise
            progress(Event(f"not tuned: {error.problem}", warning=True))


@dataclass(frozen=True)
class _Job:
    tuner: Tuner
    protocol: Protocol
    samples: str | Path | None
    wait: float
    project_dir: str | Path

    def on_this_machine(self, repository: Path, connection: Connection, name: str) -> Outcome:
        installation = find_installation(self.tuner.progress)
        with LocalTriton(
            repository, control_mode="explicit", load=[name], installation=installation
        ) as server:
            endpoint = Endpoint([server.http_url], [server.grpc_address], connection)
            with self._opened(endpoint, name, repository) as (client, overrides, expectation):
                model, changes = self.tuner.tune(client, overrides, expectation)
        stands_in = overrides.original.backend != "python"
        return model.model_copy(update={"notes": (*model.notes, *[_LOCAL_NOTE] * stands_in)}), changes

    def on_staging(self, endpoint: Endpoint, release: str | None, name: str) -> Outcome:
        with (
            self._opened(endpoint, name, release) as (client, overrides, expectation),
            overrides.restored(self.tuner.progress),
        ):
            return self.tuner.tune(client, overrides, expectation)

    @contextmanager
    def _opened(
        self, endpoint: Endpoint, name: str, repo: str | Path | None
    ) -> Iterator[tuple[HttpClient | GrpcClient, Overrides, Expectation]]:
        with (
            HttpClient(endpoint.http[0], endpoint.connection) as control,
            one_client(endpoint, self.protocol, self.tuner.progress) as client,
        ):
            await_model(control, name, self.wait)
            expectation = expect(control, name, repo, self.samples, self.project_dir)
            overrides = Overrides(
                control, name, endpoint.target.timeout if endpoint.target else _LOAD_SECONDS
            )
            _refuse_ensemble(name, [step.model_name for step in overrides.original.ensemble_scheduling.step])
            yield client, overrides, expectation


def _models_to_tune(project: Project, wanted: Sequence[str], *, must_be_listed: bool) -> list[str]:
    tunable = [name for name, one in project.models.items() if one.source and one.backend != "tensorrt-llm"]
    for name in wanted:
        if name in project.models:
            _refuse_ensemble(name, [step.model for step in project.models[name].steps])
            if name not in tunable:
                fix = "set the keys of its `llm` table, and measure with  tritonpack bench"
                raise UsageError(f'"{name}" is a language model, whose engine does its own batching', fix=fix)
        elif must_be_listed:
            raise UsageError(f'the project has no model "{name}"', fix=suggest(name, project.models))
    if not (names := list(dict.fromkeys(wanted)) or tunable):
        raise UsageError("the project has no model to tune", fix="add a [models.NAME] table with a `source`")
    return names


def _refuse_ensemble(name: str, members: list[str]) -> None:
    if members:
        fix = f"name its steps with -m: {', '.join(members)}"
        raise UnfitModelError(f'"{name}" is an ensemble, which has no instances or queue of its own', fix=fix)


def _refuse_mixed_flags(url: str | None, grpc: str | None, backend: str | None, shared_inputs: bool) -> None:
    if grpc and not url:
        fix = "give the server's HTTP address too; for gRPC on this machine, use --protocol grpc"
        raise UsageError("--grpc names a server, and configs are loaded over HTTP", fix=fix)
    if backend and url:
        raise UsageError("--backend is for the build on this machine", fix="leave it out, or name no server")
    if shared_inputs:
        raise UsageError("--samples and --shape are for one model", fix="name it with -m")


def _refuse_credentials(connection: Mapping[str, Any]) -> None:
    """They suggest that the server's name was forgotten."""
    if any(value for name, value in connection.items() if name != "timeout"):
        fix = "give its URL or target; or, to tune on this machine, leave them out"
        raise UsageError("a token, header or certificate was given, but no server is named", fix=fix)


def _describe(staging: Endpoint | None) -> str:
    if not staging:
        return "a Triton on this machine"
    if not staging.http:
        fix = "give the HTTP address of one replica"
        raise UsageError("each config must be loaded over HTTP on the replica that is measured", fix=fix)
    return http_url(staging.http[0], staging.connection)
