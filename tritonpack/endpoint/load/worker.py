"""A sending process. It reads a route and then orders from stdin, and ends when that closes."""

import asyncio
import os
import pickle
import sys
from contextlib import suppress

from tritonpack.endpoint.load.orders import KeepBusy, KeepPace, Report, Route, Tally
from tritonpack.endpoint.load.traffic import Traffic

_OPEN_FILES = 2**14

if sys.platform == "win32":
    from asyncio import run

    def _allow_many_connections() -> None:
        """Windows has no limit to raise."""
else:
    import resource

    from uvloop import run

    def _allow_many_connections() -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard % 2**63, _OPEN_FILES)), hard))


async def _obey(traffic: Traffic, order: KeepBusy | KeepPace | Report) -> Tally:
    if isinstance(order, KeepBusy):
        traffic.keep_busy(order.clients)
    elif isinstance(order, KeepPace):
        traffic.keep_pace(order)
    elif order.stop:
        await traffic.stop(order.patience)
    return traffic.take_tally()


def _take_orders(traffic: Traffic, loop: asyncio.AbstractEventLoop) -> None:
    while True:
        tally = asyncio.run_coroutine_threadsafe(_obey(traffic, pickle.load(sys.stdin.buffer)), loop).result()
        pickle.dump(tally, sys.stdout.buffer)
        sys.stdout.buffer.flush()


async def _serve() -> None:
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        route: Route = pickle.load(sys.stdin.buffer)
        await asyncio.to_thread(_take_orders, Traffic(route), asyncio.get_running_loop())
    os._exit(0)  # nobody is left to wait for the requests in flight


if __name__ == "__main__":
    _allow_many_connections()
    run(_serve())
