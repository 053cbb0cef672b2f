"""`tritonpack tune` beside an exhaustive sweep of the same settings: how long it takes, and how close it comes.

The sweep loads every setting and finds its best concurrency. The highest of many noisy figures is too high, so
its leaders and each run's choice are then measured twenty times more, in turn, and those means are compared.

The model is a stack of dense layers whose weights outgrow the CPU's caches, so that batching matters as on a GPU.
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, stdev

import numpy as np
import onnx

import tritonpack
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.capacity import find_capacity, usual_clients
from tritonpack.endpoint.load.meter import Meter
from tritonpack.endpoint.load.results import Load, Point
from tritonpack.endpoint.load.window import Effort
from tritonpack.server.triton import LocalTriton
from tritonpack.workflows.bench.report import summary
from tritonpack.workflows.tune.overrides import Overrides
from tritonpack.workflows.tune.report import TunedModel
from tritonpack.workflows.tune.setting import Limits, Setting, search_space

WIDTH, LAYERS = 1024, 8
MAX_BATCH_SIZE = 32
PROJECT = (
    f'[models.dense]\nsource = "dense.onnx"\nbackend = "onnxruntime"\nmax_batch_size = {MAX_BATCH_SIZE}\n'
)
SWEEP, REMATCH = Effort(0.4, 0.6, 0.05), Effort(1.4, 1.4, 0.03)
LEADERS, REMATCHES = 3, 20
GOAL_SECONDS, GOAL_SHARE = 180, 0.95


def write_project(folder: Path) -> None:
    layers = " ".join(f"m{n} = MatMul(x{n}, w{n}) x{n + 1} = Tanh(m{n})" for n in range(LAYERS))
    graph = f"(float[batch,{WIDTH}] x0) => (float[batch,{WIDTH}] x{LAYERS}) {{ {layers} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> dense {graph}')
    weights = np.random.default_rng(0).standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / np.float32(
        WIDTH**0.5
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(one, f"w{n}") for n, one in enumerate(weights)
    )
    onnx.save(model, folder / "dense.onnx")
    (folder / "tritonpack.toml").write_text(PROJECT)


def sweep(
    client: HttpClient, chosen: list[Setting], arguments: argparse.Namespace
) -> dict[Setting, list[float]]:
    """The throughputs of the default, of the `chosen` and of the sweep's leaders."""
    overrides, budget = Overrides(client, "dense", 300), arguments.latency_budget
    limits = Limits(arguments.max_instances, arguments.smallest_batch, MAX_BATCH_SIZE)
    space = search_space(overrides.original, limits, budget)
    settings = [
        Setting(**dict(zip(space, values, strict=True))) for values in itertools.product(*space.values())
    ]
    with Meter(client, "dense", [{"x0": np.ones((1, WIDTH), np.float32)}]) as meter:

        def capacity(setting: Setting, effort: Effort, start: int) -> Point:
            overrides.load(setting.applied_to(overrides.original))
            point = find_capacity(
                lambda count: meter.measure(Load(concurrency=count), effort),
                budget,
                start,
                sweet_spot=setting.items_that_fill,
                is_repeat=effort is REMATCH,
            )
            print(f"  {setting}: {summary(point)}", file=sys.stderr)
            return point if point.meets(budget) else point.model_copy(update={"throughput": 0})

        found: dict[Setting, Point] = {}
        starts: dict[int, int] = {}
        for setting in settings:
            found[setting] = capacity(setting, SWEEP, starts.get(setting.max_batch_size, 8))
            starts[setting.max_batch_size] = found[setting].concurrency
        leaders = sorted(found, key=lambda setting: -found[setting].throughput)[:LEADERS]
        again = {setting: [] for setting in (Setting.of(overrides.original), *chosen, *leaders)}
        for _, setting in itertools.product(range(REMATCHES), again):
            start = usual_clients([found.get(setting, found[leaders[0]]), *again[setting]])
            again[setting].append(capacity(setting, REMATCH, start))
    print(f"The sweep covered {len(settings)} settings.")
    return {setting: [point.throughput for point in points] for setting, points in again.items()}


def timed_tune(folder: Path, arguments: argparse.Namespace) -> tuple[TunedModel, float]:
    started = time.monotonic()
    (tuned,) = tritonpack.tune(
        latency_budget_ms=arguments.latency_budget,
        max_instances=arguments.max_instances,
        project_dir=folder,
        progress=lambda event: print(f"  {event.message}", file=sys.stderr),
    ).models
    return tuned, time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency-budget", type=float, default=25, metavar="MS")
    parser.add_argument("--max-instances", type=int, default=2, help="for both; 4 doubles the sweep")
    parser.add_argument("--smallest-batch", type=int, default=8, help="for the sweep; 1 doubles it")
    parser.add_argument("--runs", type=int, default=3, help="of tune")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name))
        runs = [timed_tune(folder, arguments) for _ in range(arguments.runs)]
        with (
            LocalTriton(folder / "build", control_mode="explicit") as server,
            HttpClient(server.http_url, Connection()) as client,
        ):
            figures = sweep(client, [tuned.chosen.setting for tuned, _ in runs], arguments)
    for place, (setting, rates) in enumerate(figures.items()):
        error = stdev(rates) / len(rates) ** 0.5
        print(f"{mean(rates):8,.0f} +- {error:,.0f} inferences/s  {setting}{' (the default)' * (not place)}")
    print(f"The goal for each run: {GOAL_SHARE:.0%} of the best, within {GOAL_SECONDS} s.")
    best, missed = max(map(mean, figures.values())) or 1, False
    for tuned, seconds in runs:
        share = mean(figures[tuned.chosen.setting]) / best
        print(f"{share:8.1%} in {seconds:.0f} s, from {len(tuned.trials)} settings: {tuned.chosen.setting}")
        missed |= seconds > GOAL_SECONDS or share < GOAL_SHARE
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
