from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tritonpack.endpoint.load.inputs import RequestForm, choose_requests
from tritonpack.endpoint.load.meter import Meter
from tritonpack.endpoint.load.results import Load, Point
from tritonpack.endpoint.load.window import Effort
from tritonpack.endpoint.readiness import visible_config
from tritonpack.progress import Event, Progress, silent
from tritonpack.workflows.bench.baseline import Baseline
from tritonpack.workflows.bench.levels import Levels, read_loads, require_positive
from tritonpack.workflows.bench.report import Benchmark, summary
from tritonpack.workflows.bench.subject import (
    Protocol,
    await_model,
    choose_protocol,
    expect,
    one_client,
)
from tritonpack.workflows.endpoints import resolve_endpoint


def bench(
    url: str | None = None,
    *,
    grpc: str | None = None,
    protocol: Protocol | None = None,
    model: str | None = None,
    concurrency: Levels | None = None,
    rate: Levels | None = None,
    latency_budget_ms: float | None = None,
    repo: str | Path | None = None,
    samples: str | Path | None = None,
    shapes: Mapping[str, Sequence[int]] = {},
    batch_size: int = 1,
    shared_memory: bool = False,
    max_seconds: float = Effort.max_seconds,
    processes: int | None = None,
    baseline: str | Path | None = None,
    max_regression: float = 10,
    wait: float = 0,
    project_dir: str | Path = ".",
    progress: Progress = silent,
    **connection: Any,
) -> Benchmark:
    """Measure a served model at each level of load. Failed requests and regressions are in the result.

    `connection` takes `token`, `headers`, `ca_cert`, `timeout` and the like, as `smoke` does.
    """
    loads = read_loads(concurrency, rate)
    require_positive(
        {
            "--latency-budget": latency_budget_ms,
            "--max-seconds": max_seconds,
            "--max-regression": max_regression,
            "--processes": processes,
            "--timeout": connection.get("timeout"),
        }
    )
    earlier = Baseline(Path(baseline), loads) if baseline else None
    endpoint = resolve_endpoint(url, grpc=grpc or (), project_dir=project_dir, **connection)
    effort = Effort(min(Effort.min_seconds, max_seconds), max_seconds)
    with one_client(endpoint, choose_protocol(endpoint, protocol, grpc), progress) as client:
        await_model(client, model, wait)
        release = url if endpoint.target and not samples else None
        expectation = expect(client, model, repo or release, samples, project_dir)
        config = visible_config(client, expectation.name)
        form = RequestForm(shapes, batch_size, shared_memory)
        requests = choose_requests(client, expectation, config, form)
        result = Benchmark(
            model=client.connection.redact(expectation.name),
            address=client.address,
            protocol=client.protocol,
            inputs=form.describe(requests[0]),
            batch_size=batch_size,
            latency_budget_ms=latency_budget_ms,
        )
        if earlier:
            earlier.require_comparable(result)
        with Meter(client, expectation.name, requests, form, processes=processes, progress=progress) as meter:
            points = _sweep(meter, loads, effort, progress)
    regressions = earlier.regressions(points, max_regression) if earlier else ()
    return result.model_copy(update={"points": tuple(points), "regressions": regressions})


def _sweep(meter: Meter, loads: Sequence[Load], effort: Effort, progress: Progress) -> list[Point]:
    points = []
    for load in loads:
        points.append(point := meter.measure(load, effort))
        progress(Event(summary(point)))
        if not point.requests and len(points) < len(loads):
            progress(Event("no request succeeded, so the sweep ends here", warning=True))
            break
    return points
