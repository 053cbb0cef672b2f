"""A lane is one connection with at most one request in flight."""

import asyncio
from abc import ABC, abstractmethod
from typing import cast

from tritonpack.endpoint.load.orders import Route

LONGEST_REASON = 1000


class RequestFailedError(Exception):
    """The server answered, and not with a result."""


class NotProcessedError(ConnectionError):
    """The server retired the connection and says that it did not start on the request."""


class Lane(asyncio.Protocol, ABC):
    transport: asyncio.Transport

    def __init__(self, route: Route) -> None:
        self.route = route
        self.reusable = True
        self._loop = asyncio.get_running_loop()
        self._answer: asyncio.Future[None] | None = None

    @abstractmethod
    def write(self, message: bytes) -> None: ...

    def ask(self, message: bytes) -> asyncio.Future[None]:
        self._answer = self._loop.create_future()
        self.write(message)
        return self._answer

    def finish(self, error: Exception | None = None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(error) if error else self._answer.set_result(None)

    def close(self, error: Exception | None = None) -> None:
        self.reusable = False
        self.finish(error or ConnectionError("closed before the answer"))
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.reusable = False
        self.finish(ConnectionError(str(error or "closed by the server")))
