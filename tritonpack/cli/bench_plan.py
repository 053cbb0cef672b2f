from pathlib import Path
from typing import TYPE_CHECKING

import tritonpack
from tritonpack.cli.output import format_size, print_json, print_table, say, showing_progress

if TYPE_CHECKING:
    from tritonpack.workflows.bench_plan import PlanBenchmark


def bench_plan(
    plan: Path,
    sizes: list[int],
    layers: bool,
    cuda_graphs: bool,
    plugins: list[Path],
    version_compatible: bool,
    as_json: bool,
) -> None:
    with showing_progress() as progress:
        result = tritonpack.bench_plan(
            plan,
            batch_sizes=sizes,
            layers=layers,
            cuda_graphs=cuda_graphs,
            plugins=plugins,
            version_compatible=version_compatible,
            progress=progress,
        )
    print_json(result) if as_json else _print_plan_benchmark(result)


def _print_plan_benchmark(result: "PlanBenchmark") -> None:
    engine = result.engine
    say(f"{engine.builder} {engine.tensorrt_version} on {engine.gpu.name if engine.gpu else 'a GPU'}")
    rows = [
        [
            one.batch_size,
            "yes" if one.transfers else "no",
            *(f"{time:.3f}" for time in (one.p50_ms, one.p95_ms, one.p99_ms)),
            f"{one.throughput:,.0f}",
            format_size(one.memory),
        ]
        for one in result.points
    ]
    print_table(["batch", "transfers", "p50 ms", "p95 ms", "p99 ms", "per second", "memory"], rows)
    if result.layers:
        say()
        print_table(
            ["ms", "share", "layer"],
            ([f"{one.ms:.3f}", f"{one.share:.0%}", one.name[:120]] for one in result.layers),
        )
