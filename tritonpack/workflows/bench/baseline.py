"""Compare a sweep with an earlier one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError

from tritonpack.endpoint.load.results import Load, Point
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import read_text
from tritonpack.workflows.bench.report import Benchmark, figure

_FIX = "make one with the same flags and  --json > FILE"
_JITTER_MS = 0.2


class Baseline:
    def __init__(self, path: Path, loads: Sequence[Load]) -> None:
        self._path = path
        try:
            self._earlier = Benchmark.model_validate_json(read_text(path))
        except TritonpackError as error:
            raise UsageError(f"the baseline: {error.problem}", where=path, fix=_FIX) from error
        except ValidationError as error:
            raise UsageError("the baseline is not a result of bench", where=path, fix=_FIX) from error
        self._points = {point.label: point for point in self._earlier.points}
        if missing := [load.label for load in loads if load.label not in self._points]:
            raise UsageError(f"the baseline has no point at {', '.join(missing)}", where=path, fix=_FIX)
        if failed := [load.label for load in loads if not self._points[load.label].throughput]:
            problem = f"in the baseline no request succeeded at {', '.join(failed)}, so anything would pass"
            raise UsageError(problem, where=path, fix=_FIX)

    def require_comparable(self, benchmark: Benchmark) -> None:
        for name in ("model", "protocol", "inputs"):
            if (then := getattr(self._earlier, name)) != (now := getattr(benchmark, name)):
                problem = f'the baseline has {name} "{then}", and this run has "{now}"'
                raise UsageError(problem, where=self._path, fix=_FIX)

    def regressions(self, points: Sequence[Point], percent: float) -> tuple[str, ...]:
        return tuple(
            f"at {point.label}, {change}"
            for point in points
            for change in _changes_for_the_worse(self._points[point.label], point, percent / 100)
        )


def _changes_for_the_worse(then: Point, now: Point, allowed: float) -> Iterator[str]:
    if now.throughput < then.throughput * (1 - allowed):
        yield f"throughput fell from {figure(then.throughput)} to {figure(now.throughput)} inferences/s"
    if then.p95_ms and now.p95_ms and now.p95_ms > max(then.p95_ms * (1 + allowed), then.p95_ms + _JITTER_MS):
        yield f"p95 rose from {figure(then.p95_ms)} to {figure(now.p95_ms)} ms"
