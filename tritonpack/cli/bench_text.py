from typing import TYPE_CHECKING

import tritonpack
from tritonpack.cli.output import print_json, print_table, say, showing_progress

if TYPE_CHECKING:
    from tritonpack.workflows.bench_text import Milliseconds, TextBenchmark
    from tritonpack.workflows.endpoints import Endpoint


def bench_text(
    endpoint: "Endpoint", model: str | None, levels: list[int], max_tokens: int, as_json: bool
) -> None:
    with showing_progress() as progress:
        result = tritonpack.bench_text(
            endpoint, model, concurrency=levels or (1, 4, 16), max_tokens=max_tokens, progress=progress
        )
    print_json(result) if as_json else print_text_benchmark(result)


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
