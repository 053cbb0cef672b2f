"""How the library tells its caller what it is doing."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """A line of news or, with `total`, how far the task named `message` has come."""

    message: str
    done: int = 0
    total: int | None = None
    warning: bool = False


Progress = Callable[[Event], None]
"""Receives events, possibly from several threads."""


def silent(event: Event) -> None:
    """The default callback."""
