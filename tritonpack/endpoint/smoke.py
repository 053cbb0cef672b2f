"""The smoke test: is the server up, and does each model give the right answers?"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from pydantic import computed_field

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.failures import EndpointError, Kind
from tritonpack.endpoint.generation import PROMPT, OpenAiText, openai_models
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.model_test import ModelTest, check_latency
from tritonpack.endpoint.readiness import failure_reasons, keep_trying
from tritonpack.endpoint.text_test import TOKENS, check_chat, check_generation
from tritonpack.errors import TritonpackError, suggest
from tritonpack.records import Record

_MODELS_AT_ONCE = 8


class Check(Record):
    protocol: str
    address: str
    model: str = ""
    name: str
    failure: Kind | None = None
    detail: str = ""
    fix: str = ""
    seconds: float = 0

    def as_error(self) -> TritonpackError:
        subject = f"{self.model}: " if self.model else ""
        return TritonpackError(f"{subject}{self.failure}: {self.detail}", where=self.address, fix=self.fix)


class SmokeReport(Record):
    checks: tuple[Check, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if check.failure]


@dataclass(frozen=True)
class SmokeTest:
    expectations: Sequence[Expectation]
    """With none, every model that the server has loaded is tested."""
    deadline: float = 0
    """Until when to wait for a server that is starting, on the monotonic clock."""
    max_latency_ms: float | None = None
    server_must_be_ready: bool = True

    def run(self, clients: Sequence[Client]) -> SmokeReport:
        return SmokeReport(checks=tuple(check for client in clients for check in self._test_server(client)))

    def _test_server(self, client: Client) -> Iterator[Check]:
        listed: list[str] = []
        yield (live := self._check(client, "", "live", partial(self._require_live, client, listed)))
        if live.failure:
            return
        if listed and isinstance(client, HttpClient):
            for name in [one.name for one in self.expectations] or listed:
                yield from self._test_openai_model(OpenAiText(client, name), listed)
            return
        if self.server_must_be_ready:
            yield self._check(client, "", "ready", partial(require_ready, client))
        expectations = list(self.expectations)
        if not expectations:
            yield self._check(client, "", "models", partial(self._discover, client, expectations))
        pool = ThreadPoolExecutor(1 if self.max_latency_ms else _MODELS_AT_ONCE)
        try:
            for checks in pool.map(partial(self._test_model, client), expectations):
                yield from checks
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _require_live(self, client: Client, listed: list[str]) -> str:
        """Adds the models of an OpenAI server to `listed`. Such a server cannot show that it serves a release."""
        try:
            if client.is_live():
                return ""
        except EndpointError as error:
            needs_triton = any(one.versions or one.samples for one in self.expectations)
            if error.kind != "404" or needs_triton or not (names := openai_models(client)):
                raise
            listed += names
            return "an OpenAI-compatible server"
        raise client.failure("not ready", "the server says that it is not live")

    def _discover(self, client: Client, found: list[Expectation]) -> str:
        rows = [row for row in client.index() if row.failed or row.state in ("READY", "LOADING")]
        if not rows:
            raise client.failure("no model", "the server has no model to test", passing=True)
        found += [Expectation(name) for name in dict.fromkeys(row.name for row in rows)]
        return f"{len(found)} in the server's index"

    def _test_model(self, client: Client, expectation: Expectation) -> list[Check]:
        test = ModelTest(client, expectation)
        steps: dict[str, Callable[[], str]] = {
            "ready": test.ready,
            "metadata": test.metadata,
            "inference": test.inference,
        }
        if self.max_latency_ms:
            steps["latency"] = partial(test.latency, self.max_latency_ms)
        return self._until_failure(client, expectation.name, steps)

    def _test_openai_model(self, model: OpenAiText, listed: list[str]) -> list[Check]:
        steps: dict[str, Callable[[], str]] = {
            "ready": partial(_require_listed, model, listed),
            "inference": partial(check_generation, model),
            "chat": partial(check_chat, model),
        }
        if self.max_latency_ms:
            request = partial(model.generate, PROMPT, TOKENS)
            steps["latency"] = partial(check_latency, model.client, request, self.max_latency_ms)
        return self._until_failure(model.client, model.model, steps)

    def _until_failure(self, client: Client, model: str, steps: dict[str, Callable[[], str]]) -> list[Check]:
        checks = []
        for name, step in steps.items():
            checks.append(self._check(client, model, name, step))
            if checks[-1].failure:
                break
        return checks

    def _check(self, client: Client, model: str, name: str, step: Callable[[], str]) -> Check:
        started = time.monotonic()
        try:
            outcome = {"detail": client.connection.redact(keep_trying(step, self.deadline))}
        except EndpointError as error:
            outcome = {"failure": error.kind, "detail": error.problem, "fix": error.fix}
        seconds = round(time.monotonic() - started, 4)
        subject = {
            "protocol": client.protocol,
            "address": client.address,
            "model": client.connection.redact(model),
        }
        return Check.model_validate({**subject, "name": name, "seconds": seconds, **outcome})


def _require_listed(model: OpenAiText, listed: list[str]) -> str:
    if model.model not in listed:
        fix = model.client.connection.redact(suggest(model.model, listed))
        raise model.client.failure("no model", "the server does not list this model", fix=fix)
    return ""


def require_ready(client: Client) -> str:
    if not client.is_ready():
        raise client.failure("not ready", f"the server is not ready{failure_reasons(client)}")
    return ""
