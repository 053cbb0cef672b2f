"""What Triton can be asked over either protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.failures import EndpointError, Kind, without_stack
from tritonpack.model.arrays import Arrays
from tritonpack.model.signature import Signature, Tensor, name_dims
from tritonpack.repository.config import Config

_LONGEST_QUOTE = 2000

Parameters = Mapping[str, str | int | bool]
MAX_REPLY_BYTES, MAX_TENSOR_REPLY_BYTES = 2**26, 2**31
NO_PARAMETERS: Parameters = {}


@dataclass(frozen=True)
class Reply:
    version: str
    outputs: Arrays


class Place(NamedTuple):
    """Bytes in a region of system shared memory."""

    region: str
    offset: int
    size: int


Places = Mapping[str, Place]
"""By input."""
ON_THE_WIRE: Places = {}


class IndexRow(NamedTuple):
    name: str
    version: str
    state: str
    reason: str

    @property
    def failed(self) -> bool:
        return self.state == "UNAVAILABLE" and self.reason != "unloaded"

    @property
    def is_busy(self) -> bool:
        return self.state in ("LOADING", "UNLOADING")

    def __str__(self) -> str:
        return (
            f'"{self.name}" version {self.version or "?"}: {without_stack(self.reason) or self.state.lower()}'
        )


class Client(ABC):
    """Safe to share between threads. An empty version means the one that unpinned requests get."""

    protocol: str
    address: str
    connection: Connection

    @abstractmethod
    def is_live(self) -> bool: ...

    @abstractmethod
    def is_ready(self) -> bool: ...

    @abstractmethod
    def is_model_ready(self, model: str, version: str = "") -> bool: ...

    @abstractmethod
    def signature(self, model: str, version: str = "") -> Signature: ...

    @abstractmethod
    def config(self, model: str, version: str = "") -> Config: ...

    @abstractmethod
    def index(self) -> list[IndexRow]: ...

    @abstractmethod
    def infer(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> Reply: ...

    @abstractmethod
    def stream(
        self, model: str, inputs: Arrays, version: str = "", parameters: Parameters = NO_PARAMETERS
    ) -> list[Reply]:
        """All the replies of a decoupled model to one request."""

    @abstractmethod
    def share(self, region: str, size: int) -> None:
        """Have the server map the file of this name in /dev/shm."""

    @abstractmethod
    def unshare(self, region: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _too_long(self, limit: int) -> EndpointError:
        return self.failure("proxy", f"the server's reply is longer than the limit of {limit:,} bytes")

    def failure(self, kind: Kind, problem: str, *, fix: str = "", passing: bool = False) -> EndpointError:
        """The only way by which a server's words reach the user."""
        text = without_stack(self.connection.redact(problem[:_LONGEST_QUOTE]))
        return EndpointError(kind, text, where=self.address, fix=fix, passing=passing)


def signature_from(metadata: Mapping[str, Any]) -> Signature:
    def tensors(side: str) -> tuple[Tensor, ...]:
        return tuple(
            Tensor(
                name=one["name"],
                dtype=one["datatype"],
                shape=name_dims(one["name"], list(map(int, one["shape"]))),
            )
            for one in metadata.get(side, [])
        )

    return Signature(inputs=tensors("inputs"), outputs=tensors("outputs"))


def index_from(rows: list[Mapping[str, str]]) -> list[IndexRow]:
    return [
        IndexRow(row["name"], row.get("version", ""), row.get("state", ""), row.get("reason", ""))
        for row in rows
    ]
