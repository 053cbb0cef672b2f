from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

import tritonpack
from tritonpack.cli import bench, options
from tritonpack.cli.completion import target_names
from tritonpack.cli.output import hint, print_error, print_json, print_table, say, showing_progress
from tritonpack.errors import TritonpackError

if TYPE_CHECKING:
    from tritonpack.workflows.tune.report import TunedModel, Tuning
    from tritonpack.workflows.tune.trial import Trial


def tune(
    latency_budget: Annotated[float, Option(metavar="MS", help="The highest p95 that you accept.")],
    url: Annotated[
        str | None,
        Argument(
            metavar="URL",
            help="A staging server or target in explicit mode. Default: a local Triton.",
            autocompletion=target_names,
        ),
    ] = None,
    models: options.Models = None,
    write: Annotated[bool, Option("--write", help="Put the result in the project file.")] = False,
    backend: Annotated[
        Literal["tensorrt", "tensorrt-rtx", "onnxruntime"] | None, Option(help="Build with this backend.")
    ] = None,
    max_instances: Annotated[
        int, Option(min=1, metavar="N", help="Raise the count no higher than this.")
    ] = 8,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="About how long each model may take.")] = 150,
    samples: bench.Samples = None,
    shapes: bench.Shapes = None,
    batch_size: bench.BatchSize = 1,
    shared_memory: bench.SharedMemory = False,
    grpc: bench.Grpc = None,
    protocol: bench.Protocol = None,
    processes: bench.Processes = None,
    token_file: options.TokenFile = None,
    headers: options.Headers = None,
    header_env: options.HeaderEnv = None,
    ca_cert: options.ServerCa = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    wait: options.Wait = 0,
    timeout: options.Timeout = 60,
    project_dir: options.ProjectDir = Path(),
    dry_run: options.DryRun = False,
    as_json: options.AsJson = False,
) -> None:
    """Find the config with the most throughput within a latency budget."""
    with showing_progress() as progress:
        result = tritonpack.tune(
            url,
            latency_budget_ms=latency_budget,
            models=models or (),
            write=write,
            backend=backend,
            max_instances=max_instances,
            time_limit=time_limit,
            samples=samples,
            shapes=bench.parse_shapes(shapes),
            batch_size=batch_size,
            shared_memory=shared_memory,
            grpc=grpc,
            protocol=protocol,
            processes=processes,
            wait=wait,
            timeout=timeout,
            dry_run=dry_run,
            project_dir=project_dir,
            progress=progress,
            **options.server_access(token_file, headers, header_env, ca_cert, client_cert, client_key),
        )
    print_json(result) if as_json else print_tuning(result)
    for model in result.models:
        if not model.meets_budget:
            problem = f"{model.name}: no setting kept a p95 of {latency_budget:g} ms without errors"
            print_error(TritonpackError(problem, fix="raise --latency-budget, or build at a lower precision"))
    raise Exit(0 if result.ok else 1)


def print_tuning(result: "Tuning") -> None:
    if result.would_tune:
        say(f"Would tune {', '.join(result.would_tune)} on {result.server}")
    for model in result.models:
        say(f"{model.name} on {result.server}, p95 within {result.latency_budget_ms:g} ms: {model.inputs}")
        _print_model(model, result.latency_budget_ms)
    if result.written:
        hint(f"Wrote {result.written}; the next build or deploy takes it up")
    elif any(model.lines for model in result.models):
        hint("Add these lines to the project file, or run again with --write")


def _print_model(model: "TunedModel", budget_ms: float) -> None:
    rows = {"default": model.default} | ({"tuned": model.chosen} if model.lines else {})
    headers = ["config", "instances", "max batch", "delay us", "concurrency", "infer/s", "p95 ms"]
    print_table(headers, ([name, *_cells(trial)] for name, trial in rows.items()))
    before, after = model.default.point, model.chosen.point
    if not model.lines:
        say(f"Keep the default: no other setting is clearly better ({len(model.trials) - 1} tried)")
    elif before and after and before.meets(budget_ms):
        say(f"{after.throughput / before.throughput:.2f} times the default's throughput:\n\n{model.lines}\n")
    else:
        say(f"The default misses the budget, and this meets it:\n\n{model.lines}\n")
    for note in model.notes:
        hint(f"note: {note}")


def _cells(trial: "Trial") -> list[object]:
    from tritonpack.workflows.bench.report import figure

    measured = (getattr(trial.point, name, None) for name in ("concurrency", "throughput", "p95_ms"))
    return [*trial.setting.model_dump().values(), *map(figure, measured)]
