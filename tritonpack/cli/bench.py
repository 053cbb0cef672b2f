import re
import time
from collections.abc import Set
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option

import tritonpack
from tritonpack.cli import options
from tritonpack.cli.bench_plan import bench_plan
from tritonpack.cli.bench_text import bench_text
from tritonpack.cli.completion import model_names, target_names
from tritonpack.cli.output import hint, print_error, print_json, print_table, say, showing_progress
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import is_dir, is_file

if TYPE_CHECKING:
    from tritonpack.workflows.bench.report import Benchmark

Grpc = Annotated[str | None, Option(metavar="ADDRESS", help="Send the load to this gRPC address.")]
Protocol = Annotated[
    Literal["http", "grpc"] | None,
    Option(help="How the load is sent. Default: http, or grpc if --grpc is given."),
]
Samples = Annotated[
    Path | None,
    Option(metavar="FILE", help="Send these inputs: .npz or KServe JSON. Default: the release's."),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="INPUT:3,224,224",
        help="An input's shape, without the batch axis. May be repeated.",
    ),
]
BatchSize = Annotated[
    int, Option("-b", "--batch-size", min=1, max=2**16, metavar="N", help="Items in each request.")
]
SharedMemory = Annotated[
    bool, Option("--shared-memory", help="Pass the inputs in shared memory, to a server on this machine.")
]
Processes = Annotated[
    int | None, Option(min=1, max=64, metavar="N", help="Sending processes. Default: one for three cores.")
]

_FOR_A_PLAN = {"batch_sizes", "layers", "cuda_graphs", "plugins", "version_compatible"}
_FOR_ANY = {"url", "project_dir", "as_json"}
_FOR_A_SERVER = {"model", "concurrency", "protocol", "wait", "timeout"} | {
    "token_file",
    "headers",
    "header_env",
    "ca_cert",
    "client_cert",
    "client_key",
}


def bench(
    context: Context,
    url: Annotated[
        str | None,
        Argument(
            metavar="URL|TARGET|PLAN",
            help="A server's HTTP address, a target's name or a plan.",
            autocompletion=target_names,
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            "-m", "--model", metavar="NAME", help="Needed if there are several.", autocompletion=model_names
        ),
    ] = None,
    concurrency: Annotated[
        str | None, Option(metavar="LEVELS", help="Clients at once: 1,4,16 or 1:16:2. Default: 1,4,16,64.")
    ] = None,
    rate: Annotated[str | None, Option(metavar="LEVELS", help="Sweep requests a second instead.")] = None,
    latency_budget: Annotated[
        float | None, Option(metavar="MS", help="Name the best point with a p95 within this.")
    ] = None,
    grpc: Grpc = None,
    protocol: Protocol = None,
    repo: Annotated[
        str | None, Option("--repo", metavar="REPO|STORE", help="Send the samples that this holds.")
    ] = None,
    samples: Samples = None,
    shapes: Shapes = None,
    batch_size: BatchSize = 1,
    shared_memory: SharedMemory = False,
    max_seconds: Annotated[
        float, Option(min=0.01, max=3600, metavar="SECONDS", help="End a point that has not settled by then.")
    ] = 5,
    processes: Processes = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Fail if worse than this earlier --json output.")
    ] = None,
    max_regression: Annotated[float, Option(metavar="PERCENT", help="How much worse is allowed.")] = 10,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the points as CSV.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a page with the curves.")] = None,
    batch_sizes: Annotated[
        str | None, Option(metavar="1,8,32", help="For a plan. Default: those of its profiles.")
    ] = None,
    layers: Annotated[bool, Option("--layers", help="For a plan: list the costliest layers.")] = False,
    cuda_graphs: Annotated[bool, Option(help="For a plan: launch it as a CUDA graph.")] = True,
    plugins: options.Plugins = None,
    version_compatible: options.VersionCompatible = False,
    max_tokens: Annotated[
        int, Option(min=1, metavar="N", help="For a language model: the length of each answer.")
    ] = 64,
    token_file: options.TokenFile = None,
    headers: options.Headers = None,
    header_env: options.HeaderEnv = None,
    ca_cert: options.ServerCa = None,
    client_cert: options.ClientCert = None,
    client_key: options.ClientKey = None,
    wait: options.Wait = 0,
    timeout: options.Timeout = 60,
    project_dir: options.ProjectDir = Path(),
    as_json: options.AsJson = False,
) -> None:
    """Measure the throughput and latency of a served model, or of a plan on this machine's GPU."""
    given = _given_flags(context)
    if url and "://" not in url and (is_file(Path(url)) or url.endswith((".plan", ".engine"))):
        _refuse("a plan", given, given.keys() - _FOR_A_PLAN - {"batch_size"})
        _refuse("a plan that has --batch-sizes", given, {"batch_size"} if batch_sizes else set())
        sizes = _counts(batch_sizes) or ([batch_size] if batch_size > 1 else [])
        bench_plan(Path(url), sizes, layers, cuda_graphs, plugins or [], version_compatible, as_json)
        return
    from tritonpack.workflows.bench.levels import read_loads
    from tritonpack.workflows.bench.subject import choose_protocol
    from tritonpack.workflows.bench_text import is_language_model
    from tritonpack.workflows.endpoints import resolve_endpoint

    _refuse("a server", given, _FOR_A_PLAN)
    if "max_regression" in given and not baseline:
        raise UsageError("--max-regression has nothing to compare with", fix="give --baseline FILE too")
    read_loads(concurrency, rate)  # a slip here should not cost the wait for the server
    connection = {
        "timeout": timeout,
        **options.server_access(token_file, headers, header_env, ca_cert, client_cert, client_key),
    }
    endpoint = resolve_endpoint(url, grpc=grpc or (), project_dir=project_dir, **connection)
    protocol, deadline = choose_protocol(endpoint, protocol, grpc), time.monotonic() + wait
    if is_language_model(endpoint, model, protocol=protocol, wait=wait):
        if protocol == "grpc":
            fix = "give the server's HTTP address, without --grpc or --protocol"
            raise UsageError("a language model's tokens are timed over HTTP, not gRPC", fix=fix)
        _refuse("a language model", given, given.keys() - _FOR_A_SERVER - {"max_tokens"})
        bench_text(endpoint, model, _counts(concurrency), max_tokens, as_json)
        return
    if "max_tokens" in given:
        problem = "--max-tokens is for a language model, and none is chosen"
        fix = "name one that is ready with -m, or leave that out"
        raise UsageError(problem, fix=fix)
    if csv and html and csv.resolve() == html.resolve():
        raise UsageError("--csv and --html name the same file", where=csv, fix="give each its own")
    for path in filter(None, (csv, html)):
        _prepare(path)
    with showing_progress() as progress:
        result = tritonpack.bench(
            url,
            grpc=grpc,
            protocol=protocol,
            model=model,
            concurrency=concurrency,
            rate=rate,
            latency_budget_ms=latency_budget,
            repo=repo,
            samples=samples,
            shapes=parse_shapes(shapes),
            batch_size=batch_size,
            shared_memory=shared_memory,
            max_seconds=max_seconds,
            processes=processes,
            baseline=baseline,
            max_regression=max_regression,
            project_dir=project_dir,
            progress=progress,
            wait=max(0, deadline - time.monotonic()),
            **connection,
        )
    print_json(result) if as_json else print_benchmark(result)
    _export(result, csv, html)
    _print_problems(result)
    raise Exit(0 if result.ok else 1)


def _given_flags(context: Context) -> dict[str, str]:
    """Those that were typed, even with their default value, by the name of their parameter."""
    return {
        one.name: "/".join([one.opts[-1], *one.secondary_opts])
        for one in context.command.params
        if one.name and one.name not in _FOR_ANY
        if (source := context.get_parameter_source(one.name)) and source.name == "COMMANDLINE"
    }


def _refuse(subject: str, given: dict[str, str], unusable: Set[str]) -> None:
    if flags := [flag for name, flag in given.items() if name in unusable]:
        raise UsageError(f"{', '.join(flags)} cannot be used on {subject}", fix="leave that out")


def _counts(levels: str | None) -> list[int]:
    from tritonpack.workflows.bench.levels import read_loads

    return [load.concurrency or 1 for load in read_loads(levels, None)] if levels else []


def parse_shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or ():
        if not (match := re.fullmatch(r"(.+)[:=]([0-9]{1,12}(?:[,x][0-9]{1,12})*)", text.strip())):
            raise UsageError(f'--shape "{text}" is not a shape', fix="write it as  --shape pixels:3,224,224")
        shapes[match[1]] = [int(size) for size in re.split("[,x]", match[2])]
    return shapes


def print_benchmark(result: "Benchmark") -> None:
    say(f"{result.model} at {result.address} over {result.protocol}: {result.inputs}")
    print_table(result.headers, result.rows)
    say(result.verdict)


def _prepare(path: Path) -> None:
    """Before the sweep, so that a wrong path does not cost its time."""
    if is_dir(path):
        raise UsageError("this is a folder", where=path, fix="name a file")
    path.parent.mkdir(parents=True, exist_ok=True)


def _export(result: "Benchmark", csv: Path | None, html: Path | None) -> None:
    from tritonpack.workflows.bench.export import to_csv, to_html

    for path, render in ((csv, to_csv), (html, to_html)):
        if path:
            path.write_text(render(result), "utf-8", newline="")


def _print_problems(result: "Benchmark") -> None:
    for caution in result.cautions:
        hint(f"warning: {caution}")
    problems = {
        f"at {point.label}, {point.errors:,} requests failed; the first: {point.first_error}": (
            "check that the server still runs, lower the load, or correct what the server reports"
        )
        for point in result.points
        if point.errors
    }
    if not (result.best or problems):
        problems[result.verdict.lower()] = "try a lower load or a larger budget, or run  tritonpack tune"
    for regression in result.regressions:
        problems[f"regression {regression}"] = "find what changed; if it is intended, record a new baseline"
    for problem, fix in problems.items():
        print_error(TritonpackError(problem, where=result.address, fix=fix))
