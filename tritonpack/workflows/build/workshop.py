"""What a build has to work with, beside its models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tritonpack.errors import TritonpackError
from tritonpack.project.fleet import Fleet
from tritonpack.workflows.build.cache import Cache

Place = Literal["kubernetes", "polyaxon"]


@dataclass(frozen=True)
class Workshop:
    cache: Cache
    fleet: Fleet | None = None
    image: str | None = None
    """In which the fleet's plans are built."""
    inside_image: bool = False
    on: Place | None = None
    """Where to build the plans that the cache lacks."""
    components: Path = Path()
    """The folder for Polyaxon's files."""


class DeferredError(TritonpackError):
    """The model can be assembled once the user has run these commands."""

    def __init__(self, commands: list[str]) -> None:
        super().__init__("its plans are not built yet")
        self.commands = commands
