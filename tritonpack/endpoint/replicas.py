"""What the servers behind a target's addresses serve, and waiting until that is a given release."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tritonpack.endpoint.client import IndexRow
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.readiness import failure_reasons, keep_trying, served_mark
from tritonpack.endpoint.roll.way import Way
from tritonpack.records import Record
from tritonpack.store.publisher import Committed

FRESH_CONNECTIONS = 12
"""How many in a row must show the release. Behind a load balancer each may reach another server."""
UNEXPLAINED = IndexRow("", "", "UNAVAILABLE", "")
"""Triton's index leaves out models that are gone from the store, and a gateway may close it altogether."""
_SECONDS_WITHOUT_A_REASON = 10
_SECONDS_AWAY = 30
_SAMPLED_MODELS = 3
_SECONDS_AFTER_A_LOAD = 3
_MODELS_AT_ONCE = 8


class Serving(Record):
    """Of one model on one server."""

    versions: tuple[int, ...] = ()
    mark: str = ""

    def is_release(self, model: Committed) -> bool:
        return self.versions == tuple(sorted(model.versions)) and self.mark == model.mark

    def __str__(self) -> str:
        if not self.versions:
            return "no version"
        return f"version {', '.join(map(str, self.versions))}" + (f" (mark {self.mark})" if self.mark else "")


def read_serving(client: HttpClient, name: str) -> Serving:
    try:
        return Serving(versions=client.versions(name), mark=served_mark(client.config(name)) or "")
    except EndpointError as error:
        if error.kind in ("404", "rejected") and client.is_live():
            return Serving()
        raise


def read_index(client: HttpClient) -> list[IndexRow]:
    """Empty where a gateway closes that route."""
    with suppress(EndpointError):
        return client.index()
    return []


@dataclass
class Replicas:
    addresses: Sequence[str]
    connection: Connection
    way: Way

    def __post_init__(self) -> None:
        self._old_failures: set[tuple[str, str]] = set()

    def note_old_failures(self) -> None:
        """Triton keeps a failed load on record for good, so only a later one tells against a release."""
        for address in self.addresses:
            with HttpClient(address, self.connection) as client:
                self._old_failures.update(row[:2] for row in read_index(client) if row.failed)

    def out_of_date(self, models: Sequence[Committed]) -> dict[str, str]:
        """The models that some server does not serve as they are, with how it differs."""
        found: dict[str, str] = {}
        for address in self.addresses:
            for sample in range(FRESH_CONNECTIONS):
                with HttpClient(address, self.connection) as client:
                    found |= _differences(client, _sampled(models, sample))
        return found

    def await_release(
        self, address: str, models: Sequence[Committed], deadline: float, *, prompt: bool = True
    ) -> None:
        """Until `FRESH_CONNECTIONS` in a row show it. Raises as soon as it is plain that they never will."""
        progress = _Progress(must_prompt=prompt and self.way.loads)

        def attempt() -> None:
            try:
                self._confirm(address, models, deadline, progress)
            except EndpointError as error:
                # A server that nobody is restarting has no cause to be away for long.
                is_away = error.kind in ("refused", "dns") and not self.way.restarts
                progress.away_since = (progress.away_since or time.monotonic()) if is_away else None
                if progress.away_since and time.monotonic() > progress.away_since + _SECONDS_AWAY:
                    error.may_pass = False
                raise

        keep_trying(attempt, deadline)

    def _confirm(
        self, address: str, models: Sequence[Committed], deadline: float, progress: "_Progress"
    ) -> None:
        for sample in range(FRESH_CONNECTIONS):
            with HttpClient(address, self.connection) as client:
                if not progress.must_prompt and not _differences(client, _sampled(models, sample)):
                    continue
                self.way.prompt(client, models, deadline)
                progress.must_prompt = False
                if differences := _differences(client, models):
                    raise self._not_yet(client, models, differences, progress)
                progress.loaded_at = None
                if sample:
                    raise client.failure(
                        "wrong version", "its servers differ in what they serve", passing=True
                    )

    def _not_yet(
        self,
        client: HttpClient,
        models: Sequence[Committed],
        differences: dict[str, str],
        progress: "_Progress",
    ) -> EndpointError:
        wanted = {(model.name, str(version)) for model in models for version in model.versions}
        ours = [row for row in read_index(client) if row.name in differences]
        if failed := [row for row in ours if row.failed and row[:2] in wanted - self._old_failures]:
            return client.failure("load failed", f"Triton cannot load {'; '.join(map(str, failed))}")
        name, difference = next(iter(differences.items()))
        reasons = "; ".join(str(row) for row in ours if row.failed and (row[:2] in wanted or not row.version))
        problem = f"{name}: {difference}" + (f"; Triton says {reasons}" if reasons else "")
        if self.way.loads and not any(row.is_busy for row in ours):
            progress.loaded_at = progress.loaded_at or time.monotonic()
            if time.monotonic() > progress.loaded_at + _SECONDS_AFTER_A_LOAD:
                return client.failure("wrong version", f"{problem}, although the load call succeeded")
        fix = "check that the server reads this store, and its log, where alone some failed reloads show"
        return client.failure("wrong version", problem, fix=fix, passing=True)

    def are_ready(self) -> bool:
        with suppress(EndpointError):
            return not self.await_readiness(deadline=0)
        return False

    def await_readiness(self, deadline: float) -> list[IndexRow]:
        """Until each server is ready or has stopped working towards it. Returns what keeps any from being so."""
        reasons: dict[IndexRow, None] = {}
        for address in self.addresses:
            patience = min(deadline, time.monotonic() + _SECONDS_WITHOUT_A_REASON)
            reasons |= dict.fromkeys(keep_trying(partial(self._unready, address, patience), deadline))
        return list(reasons)

    def _unready(self, address: str, patience: float) -> list[IndexRow]:
        reasons = []
        for _ in range(FRESH_CONNECTIONS):
            with HttpClient(address, self.connection) as client:
                if client.is_ready():
                    continue
                rows = read_index(client)
                failed = [
                    row._replace(reason=self.connection.redact(row.reason)) for row in rows if row.failed
                ]
                if any(row.is_busy for row in rows) or (not failed and time.monotonic() < patience):
                    raise client.failure("not ready", f"the server is not ready{failure_reasons(client)}")
                reasons += failed or [UNEXPLAINED]
        return reasons


@dataclass
class _Progress:
    must_prompt: bool
    away_since: float | None = None
    loaded_at: float | None = None
    """When a load call first succeeded without effect."""


def _sampled(models: Sequence[Committed], sample: int) -> Sequence[Committed]:
    """All on the first connection, and a few on each of the others."""
    if not sample or len(models) <= _SAMPLED_MODELS:
        return models
    return [models[-(sample * _SAMPLED_MODELS + n) % len(models)] for n in range(_SAMPLED_MODELS)]


def _differences(client: HttpClient, models: Sequence[Committed]) -> dict[str, str]:
    # Few models go over the one connection, so that behind a load balancer one server is asked and prompted.
    with ThreadPoolExecutor(_MODELS_AT_ONCE if len(models) > 4 * _MODELS_AT_ONCE else 1) as pool:
        found = pool.map(lambda model: read_serving(client, model.name), models)
        return {
            model.name: f"{Serving(versions=model.versions, mark=model.mark)} should be served, but {serving} is"
            for model, serving in zip(models, found, strict=True)
            if not serving.is_release(model)
        }
