"""Why a server or a model is not ready, and waiting until it is."""

import time
from collections.abc import Callable

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.failures import EndpointError
from tritonpack.repository.config import Config, schema
from tritonpack.store.configs import MARK_PARAMETER

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


def visible_config(client: Client, model: str, version: str = "") -> Config:
    """An empty one where a gateway keeps the route private."""
    try:
        return client.config(model, version)
    except EndpointError as error:
        if error.kind not in ("403", "404"):
            raise
        return schema.ModelConfig()


def served_mark(config: Config) -> str | None:
    return config.parameters[MARK_PARAMETER].string_value if MARK_PARAMETER in config.parameters else None


def failure_reasons(client: Client, model: str | None = None, version: str = "") -> str:
    """Triton's own words, ready to append to a sentence. Empty if its index is silent or closed to us."""
    try:
        rows = client.index()
    except EndpointError:
        return ""
    ours = [row for row in rows if model in (None, row.name) and version in ("", row.version)]
    troubled = [str(row) for row in ours if row.failed or row.is_busy]
    return f": {'; '.join(troubled[:5])}" if troubled else ""


def keep_trying[ResultT](attempt: Callable[[], ResultT], deadline: float) -> ResultT:
    """Repeat while the failure could be that of a server on its way up. `deadline` is on the monotonic clock."""
    started = time.monotonic()
    while True:
        try:
            return attempt()
        except EndpointError as error:
            if not error.may_pass or time.monotonic() >= deadline:
                raise
        time.sleep(min(_FIRST_PAUSE + (time.monotonic() - started) / 10, _LONGEST_PAUSE))
