"""A built and tuned repository beside the common recipe, for ResNet-50 and BERT-base, as perf_analyzer sees them.

The recipe is a plain FP16 engine with preferred batch sizes of 16, 32 and 64, a 5 ms queue delay and two
instances. Each side gets the same search for the concurrency with the most throughput within the p95 budget;
the recipe is also tried with as many clients as each preferred size, which spares it its delay.

Images reach both sides through shared memory. On the wire perf_analyzer keeps 1 MB for each request, which makes it
the limit and then exhausts the memory. Its --request-count is no way out: it understates the throughput of short runs.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import judge
import tomlkit

import tritonpack
from tritonpack.cli.output import print_table
from tritonpack.endpoint.load.capacity import find_capacity
from tritonpack.endpoint.load.results import Point, best_point
from tritonpack.progress import Event
from tritonpack.server.triton import LocalTriton
from tritonpack.workflows.bench.report import summary

SEQUENCE = 128
SHAPES = {"resnet": {}, "bert": {"input_ids": [SEQUENCE], "attention_mask": [SEQUENCE]}}
DIMS = {"resnet": {}, "bert": {"sequence": {"min": 1, "opt": SEQUENCE, "max": SEQUENCE}}}
MAX_BATCH_SIZE = 64
PREFERRED = [16, 32, 64]
RECIPE = {
    "dynamic_batching": {"preferred_batch_size": PREFERRED, "max_queue_delay_microseconds": 5000},
    "instance_group": [{"count": 2}],
}
PLAIN_ENGINE = {"precision": "fp16", "cuda_graphs": False, "split_profiles": False}
SIDES = ("tuned", "recipe")
GOAL_THROUGHPUT, GOAL_LATENCY = 2, 0.5
STARTED = time.monotonic()


def log(event: Event) -> None:
    if event.total is None:
        print(f"{time.monotonic() - STARTED:5.0f} s  {event.message}", file=sys.stderr, flush=True)


def model_table(name: str, side: str, arguments: argparse.Namespace) -> dict:
    model = {
        "source": str(getattr(arguments, name).resolve()),
        "backend": arguments.backend,
        "max_batch_size": MAX_BATCH_SIZE,
        "dims": DIMS[name],
    }
    if arguments.backend != "onnxruntime":
        model |= PLAIN_ENGINE if side == "recipe" else {"precision": arguments.precision}
    return model | ({"triton": RECIPE} if side == "recipe" else {})


def write_project(folder: Path, models: dict) -> Path:
    folder.mkdir()
    (folder / "tritonpack.toml").write_text(tomlkit.dumps({"models": models}))
    return folder


def fill_cache(arguments: argparse.Namespace) -> None:
    """As one project the engines are built side by side, and still timed one at a time."""
    models = {
        f"{name}_{side}": model_table(name, side, arguments) for side in SIDES for name in arguments.models
    }
    with tempfile.TemporaryDirectory() as folder:
        tritonpack.build(project_dir=write_project(Path(folder) / "all", models))
    log(Event("built"))


def input_flags(name: str, folder: Path) -> list[str]:
    if name == "resnet":
        return ["--shared-memory=system"]
    # perf_analyzer's random integers would be far outside a vocabulary.
    values = {"input_ids": list(range(SEQUENCE)), "attention_mask": [1] * SEQUENCE}
    request = {key: {"content": content, "shape": [SEQUENCE]} for key, content in values.items()}
    (folder / "inputs.json").write_text(json.dumps({"data": [request]}))
    return ["--input-data", str(folder / "inputs.json"), *(f"--shape={key}:{SEQUENCE}" for key in values)]


def measure_project(
    project: Path, name: str, start: int, arguments: argparse.Namespace
) -> tuple[Point, Point]:
    """With one client, and at the best concurrency."""
    three_windows = [f"--measurement-interval={arguments.window_ms}", "--stability-percentage=999"]
    flags = ["--async", *three_windows, *input_flags(name, project), *shlex.split(arguments.perf_flags)]
    with LocalTriton(tritonpack.build(project_dir=project, progress=log).repository) as server:
        address = server.http_url if arguments.protocol == "http" else server.grpc_address

        @cache
        def measure(concurrency: int) -> Point:
            point = judge.measure(arguments.perf_analyzer, address, name, concurrency, *flags)
            log(Event(f"{name}, {project.name}: {summary(point)}"))
            return point

        best = find_capacity(measure, arguments.latency_budget, start)
        sizes = PREFERRED if project.name == "recipe" else []
        points = [measure(1), best, *map(measure, sizes)]
        return points[0], best_point(points, arguments.latency_budget) or best


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> bool:
    budget = arguments.latency_budget
    ours, recipe = (
        write_project(folder / side, {name: model_table(name, side, arguments)}) for side in SIDES
    )
    (tuned,) = tritonpack.tune(
        latency_budget_ms=budget,
        shapes=SHAPES[name],
        shared_memory=name == "resnet",
        protocol=arguments.protocol,
        time_limit=arguments.tune_seconds,
        write=True,
        project_dir=ours,
        progress=log,
    ).models
    starts = {recipe: PREFERRED[-1], ours: tuned.chosen.point.concurrency}
    sides = {
        project.name: measure_project(project, name, start, arguments) for project, start in starts.items()
    }

    print(f"\n{name} over {arguments.protocol}, p95 within {budget:g} ms")
    print(f"Tuned in {tuned.seconds:.0f} s to {tuned.chosen.setting}")
    print_table(
        ["repository", "one client p50 ms", "one client p95 ms", "best"],
        (
            [
                side,
                lone.p50_ms,
                lone.p95_ms,
                summary(best) + ("" if best.meets(budget) else ", over the budget"),
            ]
            for side, (lone, best) in sides.items()
        ),
    )
    (their_lone, their_best), (our_lone, our_best) = sides.values()
    gain, latency = our_best.throughput / their_best.throughput, our_lone.p95_ms / their_lone.p95_ms
    print(f"Throughput: {gain:.2f} times the recipe's (goal: {GOAL_THROUGHPUT} or more).")
    print(f"One client's p95: {latency:.2f} of the recipe's (goal: {GOAL_LATENCY} or less).", flush=True)
    return our_best.meets(budget) and gain >= GOAL_THROUGHPUT and latency <= GOAL_LATENCY


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("resnet", type=Path, metavar="RESNET.onnx")
    parser.add_argument("bert", type=Path, metavar="BERT.onnx")
    parser.add_argument("--models", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument(
        "--backend", choices=["tensorrt", "tensorrt-rtx", "onnxruntime"], default="tensorrt-rtx"
    )
    parser.add_argument("--precision", default="auto", help="of the tuned side")
    parser.add_argument("--latency-budget", type=float, default=10, metavar="MS")
    parser.add_argument("--protocol", choices=["http", "grpc"], default="grpc")
    parser.add_argument("--tune-seconds", type=float, default=150, help="for each model")
    parser.add_argument(
        "--window-ms", type=int, default=1000, help="each point is measured for three of these"
    )
    parser.add_argument("--perf-flags", default="", help="more flags for perf_analyzer, on both sides")
    judge.add_flag(parser)
    arguments = parser.parse_args()
    arguments.perf_analyzer = judge.find(arguments.perf_analyzer)
    fill_cache(arguments)
    met = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            met.append(compare(name, Path(folder), arguments))
    log(Event("done"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
