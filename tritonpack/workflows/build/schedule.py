"""Build independent models side by side, as far as memory allows."""

import os
import queue
import threading
from collections.abc import Callable, Mapping
from graphlib import TopologicalSorter

import psutil

from tritonpack.errors import TritonpackError, raise_all
from tritonpack.workflows.build.recipe import Recipe

_MOST_AT_ONCE = 4


def run_in_order(recipes: Mapping[str, Recipe], build: Callable[[Recipe], None]) -> None:
    """Models that need a failed one are skipped. All others run, so that every failure is reported."""
    order = TopologicalSorter({name: recipe.needs for name, recipe in recipes.items()})
    order.prepare()
    finished: queue.Queue[tuple[str, BaseException | None]] = queue.Queue()
    budget, slots = psutil.virtual_memory().available, min(_MOST_AT_ONCE, os.cpu_count() or 1)

    def work(name: str) -> None:
        try:
            build(recipes[name])
            finished.put((name, None))
        except BaseException as error:
            finished.put((name, error))

    ready: list[str] = []
    running: dict[str, int] = {}
    errors: list[TritonpackError] = []
    while (ready := [*ready, *order.get_ready()]) or running:
        while (
            ready
            and len(running) < slots
            and (not running or sum(running.values()) + recipes[ready[0]].memory <= budget)
        ):
            name = ready.pop(0)
            running[name] = recipes[name].memory
            threading.Thread(target=work, args=[name], daemon=True).start()  # Ctrl-C must not wait for it
        name, error = finished.get()
        del running[name]
        if error is None:
            order.done(name)
        elif isinstance(error, TritonpackError):
            errors.append(error)
        else:
            raise error
    raise_all(errors)
