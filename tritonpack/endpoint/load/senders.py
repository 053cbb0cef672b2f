"""Start the sending processes and give them orders. Credentials reach them through a pipe."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter

from tritonpack.endpoint.load.orders import KeepBusy, KeepPace, Report, Route, Tally
from tritonpack.endpoint.load.results import Load
from tritonpack.errors import TritonpackError

MOST_IN_FLIGHT = 1024
"""At a fixed rate. Further requests start late, and the wait counts as latency."""
_CORES_PER_PROCESS, _MOST_PROCESSES = 3, 8


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Senders:
    def __init__(self, route: Route, count: int | None) -> None:
        """The default count leaves most cores to a server on the same machine."""
        count = count or min(_MOST_PROCESSES, max(1, count_cores() // _CORES_PER_PROCESS))
        command = [sys.executable, "-P", "-m", "tritonpack.endpoint.load.worker"]
        self._processes = [
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            for _ in range(count)
        ]
        try:
            self._tell([route] * count)
            self.report()
        except BaseException:
            self.close()
            raise

    def start(self, load: Load) -> None:
        count = len(self._processes)
        if load.rate:
            first, most = perf_counter(), MOST_IN_FLIGHT // count
            self._ask([KeepPace(first + turn / load.rate, count / load.rate, most) for turn in range(count)])
        else:
            self._ask([KeepBusy(len(range(turn, load.concurrency or 0, count))) for turn in range(count)])

    def report(self, *, stop: bool = False, patience: float | None = None) -> list[Tally]:
        """One for each process."""
        return self._ask([Report(stop, patience)] * len(self._processes))

    def close(self) -> None:
        for process in self._processes:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _tell(self, orders: Sequence[object]) -> None:
        with _naming_a_dead_process():
            for process, order in zip(self._processes, orders, strict=True):
                assert process.stdin
                pickle.dump(order, process.stdin)
                process.stdin.flush()

    def _ask(self, orders: Sequence[object]) -> list[Tally]:
        self._tell(orders)
        with _naming_a_dead_process():
            return [pickle.load(process.stdout) for process in self._processes if process.stdout]


@contextmanager
def _naming_a_dead_process() -> Iterator[None]:
    try:
        yield
    except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
        fix = "check this machine's free memory, or lower the load"
        raise TritonpackError("a process that sends the requests has ended", fix=fix) from error
