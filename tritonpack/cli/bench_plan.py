from typing import TYPE_CHECKING

from tritonpack.cli.output import format_size, print_table, say

if TYPE_CHECKING:
    from tritonpack.workflows.bench_plan import PlanBenchmark


def print_plan_benchmark(result: "PlanBenchmark") -> None:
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
