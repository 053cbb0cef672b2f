"""A model that is offered to a store, under the version numbers of the place that it comes from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tritonpack.repository.config import Config
from tritonpack.store.backend import Reader
from tritonpack.store.ledger import PLACEHOLDER_TEXT, File, Version


class Source(NamedTuple):
    read: Reader
    key: str | None = None
    """Where the store's own server holds these bytes."""


Sources = Mapping[str, Callable[[], Source]]
"""By digest."""

BUILT_IN: Sources = {File.of(PLACEHOLDER_TEXT).blake3: lambda: Source(lambda *_: PLACEHOLDER_TEXT)}


@dataclass(frozen=True)
class Candidate:
    name: str
    project: str | None
    config: Config
    versions: dict[int, Version]
    shared: dict[str, File]
    sources: Sources
    for_ensembles: tuple[int, ...] = ()
    exact: bool = False
    """Whether only equal bytes make a built version the same, and not equal inputs."""

    def full_version(self, number: int) -> Version:
        """With what is only worth finding out for a version that will be sent."""
        return self.versions[number]

    def full_shared_file(self, path: str) -> File:
        return self.shared[path]
