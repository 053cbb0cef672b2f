"""What passes between the measuring process and those that send. Times are on `time.perf_counter`."""

from array import array
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Proxy(NamedTuple):
    host: str
    port: int
    headers: dict[str, str]
    tunnels: bool


@dataclass(frozen=True, repr=False)
class Route:
    """Where requests go, and their bytes. It holds credentials."""

    host: str
    port: int
    proxy: Proxy | None
    certificates: dict[str, Any] | None
    """The arguments of a `Connection`; None without TLS."""
    timeout: float
    messages: list[bytes]
    grpc_headers: bytes | None = None
    """An HPACK block; None for HTTP."""


class KeepBusy(NamedTuple):
    clients: int


class KeepPace(NamedTuple):
    first: float
    interval: float
    most_in_flight: int


class Report(NamedTuple):
    stop: bool = False
    """Send no more, and first wait for the requests in flight."""
    patience: float | None = None
    """Seconds of that wait, if fewer than the route's timeout will do."""


@dataclass
class Tally:
    """The requests that ended since the last report."""

    ends: "array[float]" = field(default_factory=lambda: array("d"))
    latencies: "array[float]" = field(default_factory=lambda: array("d"))
    errors: int = 0
    first_error: str = ""
    cpu_seconds: float = 0
