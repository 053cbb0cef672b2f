"""Send requests, for clients that wait for each answer or on a fixed schedule."""

import asyncio
import http.client
import socket
import threading
from collections.abc import Coroutine
from itertools import cycle
from time import perf_counter, process_time

from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.load.grpc_lane import GrpcLane
from tritonpack.endpoint.load.http_lane import HttpLane
from tritonpack.endpoint.load.lane import Lane, NotProcessedError, RequestFailedError
from tritonpack.endpoint.load.orders import KeepPace, Proxy, Route, Tally

_PAUSE_AFTER_BREAK = 0.02
_SHORTEST_SLEEP = 0.0001
_CHECKS_PER_TIMEOUT = 10


class Traffic:
    def __init__(self, route: Route) -> None:
        self._route, self._messages = route, cycle(route.messages)
        self._loop = asyncio.get_running_loop()
        self._tls = None if route.certificates is None else Connection(**route.certificates).tls
        if self._tls and route.grpc_headers:
            self._tls.set_alpn_protocols(["h2"])
        self._idle: list[Lane] = []
        self._busy_since: dict[Lane, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = threading.Event()
        self._tally, self._cpu_seconds = Tally(), process_time()
        self._due, self._in_flight = 0.0, 0
        self._end_overdue_requests()

    def keep_busy(self, clients: int) -> None:
        self._stopped = threading.Event()
        for _ in range(clients):
            self._spawn(self._ask_again_and_again())

    def keep_pace(self, pace: KeepPace) -> None:
        self._stopped, self._due = threading.Event(), pace.first
        threading.Thread(target=self._beat, args=[pace, self._stopped], daemon=True).start()

    async def stop(self, patience: float | None = None) -> None:
        self._stopped.set()
        while self._tasks and (await asyncio.wait(self._tasks, timeout=patience))[1]:
            for lane in list(self._busy_since):
                lane.close(RequestFailedError(f"no answer came within {patience:.0f} s of the load's end"))
        await asyncio.gather(*self._tasks)
        while self._idle:
            self._idle.pop().close()

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        tally.cpu_seconds = process_time() - self._cpu_seconds
        self._cpu_seconds += tally.cpu_seconds
        return tally

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _ask_again_and_again(self) -> None:
        while not self._stopped.is_set():
            await self._attempt(perf_counter())

    def _beat(self, pace: KeepPace, stopped: threading.Event) -> None:
        """In a thread, because the event loop's timers would start requests up to a millisecond late."""
        while not stopped.wait(max(_SHORTEST_SLEEP, (pace.first - perf_counter()) % pace.interval)):
            self._loop.call_soon_threadsafe(self._start_what_is_due, pace, stopped)

    def _start_what_is_due(self, pace: KeepPace, stopped: threading.Event) -> None:
        while self._due <= perf_counter() and self._in_flight < pace.most_in_flight and not stopped.is_set():
            self._in_flight += 1
            self._spawn(self._ask_once(self._due, pace, stopped))
            self._due += pace.interval

    async def _ask_once(self, intended_start: float, pace: KeepPace, stopped: threading.Event) -> None:
        await self._attempt(intended_start)
        self._in_flight -= 1
        self._start_what_is_due(pace, stopped)

    async def _attempt(self, start: float) -> None:
        try:
            try:
                await self._exchange(self._idle_lane() or await self._connect())
            except NotProcessedError:
                await self._exchange(await self._connect())
        except RequestFailedError as error:
            self._count_error(str(error))
        except TimeoutError:
            self._count_error(f"the server did not answer within {self._route.timeout:g} s")
        except (OSError, http.client.HTTPException) as error:
            self._count_error(f"the connection failed: {error}")
            await asyncio.sleep(_PAUSE_AFTER_BREAK)
        else:
            self._tally.ends.append(end := perf_counter())
            self._tally.latencies.append(end - start)

    async def _exchange(self, lane: Lane) -> None:
        if lane.transport.is_closing():
            raise NotProcessedError("closed by the server")
        self._busy_since[lane] = perf_counter()
        try:
            await lane.ask(next(self._messages))
        finally:
            del self._busy_since[lane]
            self._idle.append(lane) if lane.reusable else lane.close()

    def _count_error(self, reason: str) -> None:
        self._tally.errors += 1
        self._tally.first_error = self._tally.first_error or reason

    def _end_overdue_requests(self) -> None:
        """One timer for all costs less than one for each request."""
        oldest = perf_counter() - self._route.timeout
        for lane in [lane for lane, since in self._busy_since.items() if since < oldest]:
            lane.close(TimeoutError())
        self._loop.call_later(self._route.timeout / _CHECKS_PER_TIMEOUT, self._end_overdue_requests)

    def _idle_lane(self) -> Lane | None:
        while self._idle:
            if (lane := self._idle.pop()).reusable:
                return lane
            lane.close()
        return None

    async def _connect(self) -> Lane:
        route, proxy, name = self._route, self._route.proxy, self._route.host if self._tls else None

        def new_lane() -> Lane:
            return GrpcLane(route) if route.grpc_headers else HttpLane(route)

        async with asyncio.timeout(route.timeout):
            if proxy and proxy.tunnels:
                tunnel = await asyncio.to_thread(_open_tunnel, proxy, route)
                opening = self._loop.create_connection(
                    new_lane, sock=tunnel, ssl=self._tls, server_hostname=name
                )
            else:
                peer = proxy or route
                opening = self._loop.create_connection(new_lane, peer.host, peer.port, ssl=self._tls)
            return (await opening)[1]


def _open_tunnel(proxy: Proxy, route: Route) -> socket.socket:
    connection = http.client.HTTPConnection(proxy.host, proxy.port, timeout=route.timeout)
    connection.set_tunnel(route.host, route.port, proxy.headers)
    connection.connect()
    tunnel: socket.socket = connection.sock
    return tunnel
