"""Run requests side by side."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

from tritonpack.progress import Event, Progress

WORKERS = 10
_WORTH_A_BAR = 2**23


def each[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS
) -> list[Result]:
    """Results in order. After a failure or Ctrl-C, work that has begun ends and the rest never starts."""
    queue = list(items)
    if len(queue) < 2:
        return [work(item) for item in queue]
    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(work, item) for item in queue]
        wait(futures, return_when=FIRST_EXCEPTION)
    finally:
        pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def run_counted(steps: Iterable[Callable[[], int]], task: str, total: int, progress: Progress) -> None:
    """Run steps that each return the bytes that they dealt with, and report how far they have come."""
    done, counting = 0, threading.Lock()

    def run(step: Callable[[], int]) -> None:
        nonlocal done
        count = step()
        with counting:
            done += count
            if total > _WORTH_A_BAR:
                progress(Event(task, done, total))

    each(run, steps)
