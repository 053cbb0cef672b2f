"""Run requests side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

WORKERS = 10

Item = TypeVar("Item")
Result = TypeVar("Result")


def each(work: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS) -> list[Result]:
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
