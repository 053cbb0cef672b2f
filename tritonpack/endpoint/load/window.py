"""The requests of one measurement, and how far the estimates from them can be trusted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritonpack.endpoint.load.orders import Tally
from tritonpack.model.arrays import Array

_SLICES, _STUDENT_T = 6, 2.57
"""Slices of time stand in for independent trials. The second is for 95% and five degrees of freedom."""
_FEWEST_REQUESTS = 60
_TAIL_LOOSENESS = 2.5
_CLOCK_NOISE = 0.0001
_KEPT_UP = 0.95


@dataclass(frozen=True)
class Effort:
    """A point ends once its throughput is known to within `precision`, and its p95 nearly as well."""

    min_seconds: float = 1.5
    max_seconds: float = 5
    precision: float = 0.04
    rounds: int = 1
    """Answers for each client. A slow model gets more time for them: as long as one request may take."""
    awaits_timeouts: bool = True
    """Otherwise a request in flight at the end is given up once it is far slower than any that was answered."""


class Window:
    def __init__(self, start: float) -> None:
        self.start = self.now = start
        self.ends: Array = np.empty(0)
        self.latencies: Array = np.empty(0)
        self.errors, self.first_error = 0, ""

    def add(self, tallies: Sequence[Tally], now: float) -> None:
        self.now = now
        self.ends = np.concatenate([self.ends, *(tally.ends for tally in tallies)])
        self.latencies = np.concatenate([self.latencies, *(tally.latencies for tally in tallies)])
        for tally in tallies:
            self.errors += tally.errors
            self.first_error = self.first_error or tally.first_error

    @property
    def ended(self) -> int:
        return len(self.ends) + self.errors

    @property
    def seconds(self) -> float:
        return self.now - self.start

    @property
    def last_end(self) -> float:
        """Counting from one answer to another keeps a slow model's unfinished request out of the rate.

        A silence longer than any request took is a stall, and does count.
        """
        if not len(self.ends) or self.errors:
            return self.now
        return float(max(self.ends.max(), self.now - self.latencies.max()))

    def requests_per_second(self) -> float:
        return len(self.ends) / (self.last_end - self.start) if len(self.ends) else 0

    def percentile_ms(self, rank: int) -> float | None:
        return round(1000 * float(np.percentile(self.latencies, rank)), 3) if len(self.latencies) else None

    def throughput_margin(self) -> float:
        slices = self._slices()
        if len(slices) < _SLICES:
            return 1
        edges = [self.start, *(self.ends[members].max() for members in slices)]
        rates = np.array([len(members) for members in slices]) / np.diff(edges)
        return min(1, _half_interval(rates) / float(rates.mean()))

    def is_stable(self, precision: float) -> bool:
        if len(self.ends) < _FEWEST_REQUESTS or self.throughput_margin() > precision:
            return False
        tails = np.array([np.percentile(self.latencies[members], 95) for members in self._slices()])
        return bool(_half_interval(tails) <= _TAIL_LOOSENESS * precision * tails.mean() + _CLOCK_NOISE)

    def is_behind(self, rate: float | None) -> bool:
        """Too few requests have ended, and even the quickest of the latest had others waiting behind it."""
        if not rate or self.ended + 2 >= _KEPT_UP * rate * self.seconds:
            return False
        latest = self.latencies[-len(self.latencies) // 10 :]
        return not len(latest) or bool(latest.min() * rate > 1)

    def _slices(self) -> list[Array]:
        """The indices of the requests that ended in each slice of time, if any did."""
        numbers = np.minimum((self.ends - self.start) * _SLICES // self.seconds, _SLICES - 1)
        return [members for number in range(_SLICES) if len(members := np.flatnonzero(numbers == number))]


def _half_interval(values: Array) -> float:
    return _STUDENT_T * float(values.std(ddof=1)) / math.sqrt(len(values))
