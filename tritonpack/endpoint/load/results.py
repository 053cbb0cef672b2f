"""A level of load, and what was measured at it."""

from collections.abc import Iterable

from tritonpack.records import Record


class Load(Record):
    """One of the two is set."""

    concurrency: int | None = None
    rate: float | None = None
    """Requests a second."""

    @property
    def label(self) -> str:
        return f"{self.rate:g} requests/s" if self.rate else f"concurrency {self.concurrency}"


class Point(Load):
    throughput: float
    """Inferences a second: requests that succeeded, times their batch size."""
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    errors: int = 0
    first_error: str = ""
    requests: int = 0
    """Those that succeeded."""
    seconds: float = 0
    stable: bool = True
    margin: float = 0
    """Half of the throughput's 95% confidence interval, as a share of it."""
    queue_ms: float | None = None
    compute_ms: float | None = None
    mean_batch_size: float | None = None
    client_cpu: float = 0
    """Cores that sending took."""
    client_limited: bool = False
    fell_behind: bool = False
    """Fewer requests ended than the rate asks for, so latency grows for as long as the load lasts."""

    def meets(self, budget_ms: float | None) -> bool:
        if self.p95_ms is None or self.errors or self.fell_behind:
            return False
        return budget_ms is None or self.p95_ms <= budget_ms


def best_point(points: Iterable[Point], budget_ms: float | None) -> Point | None:
    return max((one for one in points if one.meets(budget_ms)), key=lambda one: one.throughput, default=None)
