"""Tune one model on one server."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.capacity import find_capacity
from tritonpack.endpoint.load.inputs import RequestForm, choose_requests
from tritonpack.endpoint.load.meter import Meter
from tritonpack.endpoint.load.results import Load
from tritonpack.endpoint.load.window import Effort
from tritonpack.errors import TritonpackError
from tritonpack.progress import Event, Progress
from tritonpack.project.file import Project
from tritonpack.repository.config import Config
from tritonpack.workflows.bench.report import summary
from tritonpack.workflows.tune.limits import as_written, largest_batch, smallest_batch
from tritonpack.workflows.tune.overrides import Overrides
from tritonpack.workflows.tune.project_lines import Changes, changes_for, format_lines
from tritonpack.workflows.tune.report import TunedModel
from tritonpack.workflows.tune.search import Search
from tritonpack.workflows.tune.setting import Limits, Setting, search_space
from tritonpack.workflows.tune.trial import Trial

_FIRST, _REPEAT = Effort(0.6, 0.9, 0.05, rounds=5), Effort(1.2, 1.4, 0.03, rounds=8)
_USUAL_SECONDS = 120
"""With less time than this, each measurement is shortened too."""
_NEARLY_FULL = 0.8


@dataclass(frozen=True)
class Tuner:
    project: Project
    budget_ms: float
    form: RequestForm
    most_instances: int
    seconds: float
    processes: int | None
    progress: Progress

    def tune(
        self, client: HttpClient | GrpcClient, overrides: Overrides, expectation: Expectation
    ) -> tuple[TunedModel, Changes]:
        name, config, started = expectation.name, overrides.original, time.monotonic()
        requests = choose_requests(client, expectation, config, self.form)
        overrides.require_control()
        written = as_written(name, config, self.project)
        smallest = smallest_batch(name, written, self.project, overrides.ensembles.values())
        largest = largest_batch(name, config, self.project)
        limits = Limits(self.most_instances, max(smallest, self.form.batch_size), largest)
        space = search_space(config, limits, self.budget_ms)
        with Meter(
            client, name, requests, self.form, processes=self.processes, progress=self.progress
        ) as meter:
            attempt = partial(self._attempt, meter, overrides)
            search = Search(attempt, Setting.of(config), space, self.budget_ms, self.seconds)
            _require_answers(name, search.default, client.address)
            search.explore()
            default, chosen = search.confirm()
        changes = changes_for(chosen.setting, config, written)
        result = TunedModel(
            name=name,
            inputs=self.form.describe(requests[0]),
            default=default,
            chosen=chosen,
            meets_budget=bool(chosen.point and chosen.point.meets(self.budget_ms)),
            trials=tuple(search.trials.values()),
            lines=format_lines(name, changes),
            notes=tuple(_notes(search, chosen, config, limits, self._is_capped(name, limits))),
            seconds=round(time.monotonic() - started, 1),
        )
        return result, changes

    def _is_capped(self, name: str, limits: Limits) -> bool:
        """Whether the search ends at a limit in the `triton` table, such as an earlier run wrote."""
        settings = self.project.models.get(name)
        return bool(settings and settings.triton.get("max_batch_size") == limits.largest_batch > 0)

    def _attempt(
        self,
        meter: Meter,
        overrides: Overrides,
        setting: Setting,
        clients: int,
        to_beat: float,
        is_repeat: bool,
    ) -> Trial:
        subject = f"{overrides.original.name}: {'again, ' * is_repeat}{setting}"
        try:
            overrides.load(setting.applied_to(overrides.original))
        except EndpointError as error:
            if error.kind != "rejected":
                raise
            self.progress(Event(f"{subject}: did not load: {error.problem}", warning=True))
            return Trial(setting=setting, failure=error.problem)
        effort = self._scaled(_REPEAT if is_repeat else _FIRST)
        point = find_capacity(
            lambda count: meter.measure(Load(concurrency=count), effort),
            self.budget_ms,
            clients,
            to_beat,
            sweet_spot=setting.items_that_fill // self.form.batch_size,
            is_repeat=is_repeat,
        )
        self.progress(Event(f"{subject}: {summary(point)}"))
        return Trial(setting=setting, point=point)

    def _scaled(self, effort: Effort) -> Effort:
        share = min(1, max(1 / 4, self.seconds / _USUAL_SECONDS))
        return replace(
            effort,
            min_seconds=share * effort.min_seconds,
            max_seconds=share * effort.max_seconds,
            awaits_timeouts=False,  # Triton drops replies under hundreds of HTTP clients
        )


def _require_answers(name: str, default: Trial, address: str) -> None:
    if not (default.point and default.point.requests):
        reason = default.point.first_error if default.point else default.failure
        fix = "run  tritonpack smoke  on the server"
        raise TritonpackError(f'"{name}" answers no request under load: {reason}', where=address, fix=fix)


def _notes(search: Search, chosen: Trial, config: Config, limits: Limits, capped: bool) -> Iterator[str]:
    setting, point = chosen.setting, chosen.point
    if setting == search.default.setting != search.leader.setting:
        yield f"the gain of {search.leader.setting} did not stand out from the noise when measured again"
    if search.ran_out_of_time:
        yield "the search ran out of time; raise --time-limit to try more settings"
    if point and point.client_limited:
        yield "the client was the limit, which hides differences; raise --processes or free some cores"
    if search.default.setting.instances < setting.instances == limits.most_instances:
        yield f"no more than {setting.instances} instances were tried; raise --max-instances"
    if setting.max_batch_size < config.max_batch_size:
        yield f"the server will refuse a request of more than {setting.max_batch_size} items"
    if setting.queue_delay_us:
        yield f"a request that arrives alone waits {setting.queue_delay_us / 1000:g} ms for others"
    if capped:
        yield (
            f"no batch above triton.max_batch_size = {limits.largest_batch} was tried; delete that key "
            "to search up to the built limit"
        )
    elif point and (point.mean_batch_size or 0) > _NEARLY_FULL * limits.largest_batch > 1:
        yield f"batches were full; build with a max_batch_size above {limits.largest_batch}, and tune again"
