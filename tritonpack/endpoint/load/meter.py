"""Measure one model at one level of load after another."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter
from typing import Self

import psutil

from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.inputs import RequestForm
from tritonpack.endpoint.load.results import Load, Point
from tritonpack.endpoint.load.routes import route_for
from tritonpack.endpoint.load.senders import Senders, count_cores
from tritonpack.endpoint.load.server_counts import means_between, read_counts
from tritonpack.endpoint.load.shared_inputs import shared_inputs
from tritonpack.endpoint.load.window import Effort, Window
from tritonpack.model.arrays import Arrays
from tritonpack.progress import Progress, silent

_LOOKS_PER_MINIMUM = 5
_WARM_UP_ROUNDS = 2
_BUSY_PROCESS, _BUSY_MACHINE, _LARGE_SHARE = 0.85, 90, 1 / 3
_LEAST_PATIENCE, _PATIENCE_FACTOR = 2, 4
_ONE_ITEM = RequestForm()


class Meter:
    """Close it, or use it in a `with` block."""

    def __init__(
        self,
        client: HttpClient | GrpcClient,
        model: str,
        requests: Sequence[Arrays],
        form: RequestForm = _ONE_ITEM,
        *,
        processes: int | None = None,
        progress: Progress = silent,
    ) -> None:
        self._client, self._model, self._batch_size = client, model, form.batch_size
        with ExitStack() as stack:
            sharing = shared_inputs(client, model, requests, progress)
            places = stack.enter_context(sharing) if form.shared_memory else []
            self._senders = Senders(route_for(client, model, requests, places), processes)
            stack.callback(self._senders.close)
            self._opened = stack.pop_all()

    def measure(self, load: Load, effort: Effort) -> Point:
        self._senders.start(load)
        warm_up = self._warm_up(load, effort)
        counts = read_counts(self._client, self._model)
        warm_up.add(self._senders.report(), perf_counter())

        window = Window(warm_up.last_end)
        psutil.cpu_percent()
        cpu_seconds = self._fill(window, load, effort)
        cpu_shares = [seconds / (window.now - warm_up.now) for seconds in cpu_seconds]
        under_load = {
            "throughput": round(window.requests_per_second() * self._batch_size, 2),
            "seconds": round(window.seconds, 2),
            "stable": window.is_stable(effort.precision),
            "margin": round(window.throughput_margin(), 4),
            "fell_behind": window.is_behind(load.rate),
            "client_cpu": round(sum(cpu_shares), 3),
            "client_limited": _is_client_limited(cpu_shares, psutil.cpu_percent()),
            **means_between(counts, read_counts(self._client, self._model)),
        }
        # The slowest requests are those still in flight, so they count for latency and errors.
        patience = None if effort.awaits_timeouts else _patience(warm_up, window)
        window.add(self._senders.report(stop=True, patience=patience), perf_counter())
        return Point.model_validate(load.model_dump() | under_load | self._outcomes(warm_up, window))

    def close(self) -> None:
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warm_up(self, load: Load, effort: Effort) -> Window:
        """Until each client has had answers, so that connecting and a filling queue are left out."""
        window, wanted = Window(perf_counter()), _WARM_UP_ROUNDS * (load.concurrency or 1)
        while not self._is_over(window, load, effort, enough=window.ended >= wanted):
            time.sleep(effort.min_seconds / _LOOKS_PER_MINIMUM)
            window.add(self._senders.report(), perf_counter())
        return window

    def _fill(self, window: Window, load: Load, effort: Effort) -> list[float]:
        """Returns the CPU seconds of each sending process."""
        reports, settled = [], False
        while not self._is_over(window, load, effort, enough=settled):
            time.sleep(effort.min_seconds / _LOOKS_PER_MINIMUM)
            reports.append(self._senders.report())
            window.add(reports[-1], perf_counter())
            all_fail = bool(window.errors) and not len(window.ends)
            settled = window.seconds >= effort.min_seconds and (
                all_fail or window.is_stable(effort.precision) or window.is_behind(load.rate)
            )
        return [sum(tally.cpu_seconds for tally in tallies) for tallies in zip(*reports, strict=True)]

    def _is_over(self, window: Window, load: Load, effort: Effort, *, enough: bool) -> bool:
        too_few = window.ended < effort.rounds * (load.concurrency or 1)
        return enough or window.seconds >= effort.max_seconds + too_few * self._client.connection.timeout

    def _outcomes(self, warm_up: Window, window: Window) -> dict[str, object]:
        reason = warm_up.first_error or window.first_error
        return {
            "requests": len(window.latencies),
            "errors": warm_up.errors + window.errors,
            "first_error": self._client.failure("rejected", reason).problem,
            **{f"p{rank}_ms": window.percentile_ms(rank) for rank in (50, 95, 99)},
        }


def _patience(*windows: Window) -> float | None:
    slowest = [float(window.latencies.max()) for window in windows if len(window.latencies)]
    return _LEAST_PATIENCE + _PATIENCE_FACTOR * max(slowest) if slowest else None


def _is_client_limited(cpu_shares: list[float], machine_percent: float) -> bool:
    """A process has no time to spare, or sending takes much of a machine that has none."""
    crowded = machine_percent > _BUSY_MACHINE and sum(cpu_shares) > _LARGE_SHARE * count_cores()
    return max(cpu_shares) > _BUSY_PROCESS or crowded
