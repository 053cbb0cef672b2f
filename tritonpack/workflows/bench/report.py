"""The result of a sweep, and its columns."""

from pydantic import computed_field

from tritonpack.endpoint.load.results import Point, best_point
from tritonpack.records import Record

_COLUMNS = {
    "throughput": "infer/s",
    "p50_ms": "p50 ms",
    "p95_ms": "p95 ms",
    "p99_ms": "p99 ms",
    "errors": "errors",
    "queue_ms": "queue ms",
    "compute_ms": "compute ms",
    "mean_batch_size": "batch",
}


class Benchmark(Record):
    model: str
    address: str
    protocol: str
    inputs: str
    """The shapes of the first request."""
    batch_size: int = 1
    latency_budget_ms: float | None = None
    points: tuple[Point, ...] = ()
    regressions: tuple[str, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def best(self) -> Point | None:
        """The most throughput with no errors, within the budget if there is one."""
        return best_point(self.points, self.latency_budget_ms)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return bool(self.best) and not self.regressions and not any(point.errors for point in self.points)

    @property
    def load_name(self) -> str:
        return "rate" if self.points and self.points[0].rate else "concurrency"

    @property
    def headers(self) -> list[str]:
        return [self.load_name, *_COLUMNS.values(), "note"]

    @property
    def rows(self) -> list[list[str]]:
        names = [self.load_name, *_COLUMNS]
        return [[*(figure(getattr(one, name)) for name in names), _remarks(one)] for one in self.points]

    @property
    def verdict(self) -> str:
        budget = f" within a p95 of {self.latency_budget_ms:g} ms" if self.latency_budget_ms else ""
        if not self.best:
            return f"No point was sustained without errors{budget}"
        return f"Best{budget}: {summary(self.best)}"

    @property
    def cautions(self) -> list[str]:
        advice = {
            "the client was the limit, so the server may do more; raise --processes, or send from a machine "
            "with more free cores": [one for one in self.points if one.client_limited],
            "the estimate had not settled; raise --max-seconds": [
                one for one in self.points if _is_unsettled(one)
            ],
        }
        return [f"at {self._levels(points)}: {text}" for text, points in advice.items() if points]

    def _levels(self, points: list[Point]) -> str:
        return f"{self.load_name} {', '.join(f'{one.rate or one.concurrency:g}' for one in points)}"


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.{1 if value >= 10 else 2}f}"
    )


def summary(point: Point) -> str:
    return f"{figure(point.throughput)} inferences/s at {point.label}, p95 {figure(point.p95_ms)} ms"


def _is_unsettled(point: Point) -> bool:
    return not (point.stable or point.fell_behind or point.errors)


def _remarks(point: Point) -> str:
    remarks = {
        "client-limited": point.client_limited,
        "fell behind": point.fell_behind,
        "unsettled": _is_unsettled(point),
    }
    return ", ".join(remark for remark, holds in remarks.items() if holds)
