"""What every way of rolling provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tritonpack.endpoint.http_client import HttpClient
from tritonpack.store.publisher import Committed


@dataclass(frozen=True)
class Order:
    """What the servers are to take up."""

    action: str
    release: int
    repository: str
    """In the form of Triton's `--model-repository`."""
    versions: Mapping[str, Sequence[int]]
    deadline: float
    """On the monotonic clock."""


class Way:
    restarts = False
    """Whether it restarts servers, once a release. Otherwise running servers follow each of its phases."""
    loads = False
    """Whether `prompt` returns only once the server has tried to load."""

    def prepare(self) -> None:
        """Raise now, before anything is published, if rolling cannot work."""

    def check_replica(self, client: HttpClient) -> None:
        """Raise if this running server cannot be rolled this way."""

    def restart(self, order: Order) -> None:
        """Return once the platform says that the servers are back. That alone proves nothing."""

    def prompt(self, client: HttpClient, models: Sequence[Committed], deadline: float) -> None:
        """Make the server behind this connection look at the store."""
