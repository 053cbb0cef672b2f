from typing import TYPE_CHECKING

from tritonpack.cli.output import print_table, say

if TYPE_CHECKING:
    from tritonpack.workflows.bench_text import Milliseconds, TextBenchmark


def print_text_benchmark(result: "TextBenchmark") -> None:
    say(f"{result.model} at {result.address}, up to {result.max_tokens} tokens an answer")
    headers = [
        "concurrency",
        "requests",
        "tokens",
        "tokens/s",
        "first token ms",
        "p95",
        "per token ms",
        "p95",
    ]
    rows = (
        [
            level.concurrency,
            level.requests,
            level.output_tokens,
            f"{level.tokens_per_second:,.1f}",
            *_cells(level.time_to_first_token_ms),
            *_cells(level.time_per_output_token_ms),
        ]
        for level in result.levels
    )
    print_table(headers, rows)


def _cells(times: "Milliseconds | None") -> list[str]:
    return [f"{times.p50:.1f}", f"{times.p95:.1f}"] if times else ["-", "-"]
