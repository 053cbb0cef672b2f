"""Decide a release in full before anything is written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tritonpack.errors import TritonpackError, raise_all
from tritonpack.repository.compatibility import Platform, objections
from tritonpack.store.candidate import Sources
from tritonpack.store.configs import config_of, pinned_text
from tritonpack.store.ensembles import Ensembles
from tritonpack.store.job import Job
from tritonpack.store.ledger import Goal, Verb
from tritonpack.store.parallel import each
from tritonpack.store.results import Publication, describe
from tritonpack.store.snapshot import Snapshot


@dataclass(frozen=True)
class Wish:
    """What a verb wants the store to serve."""

    verb: Verb
    goals: Mapping[str, Goal]
    sources: Mapping[str, Sources] = field(default_factory=dict)
    project: str | None = None
    note: str = ""
    platform: Platform | None = None
    accepts_outage: bool = False
    """Whether an ensemble may be unloadable between phases."""
    skipped: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Step(NamedTuple):
    """One write of a model's config, or its removal."""

    job: Job
    config: str | None
    versions: tuple[int, ...]


class Proposal:
    def __init__(self, snapshot: Snapshot, wish: Wish) -> None:
        self.snapshot, self.wish = snapshot, wish
        self.number = len(snapshot.head.releases) + 1
        self.warnings = list(wish.warnings)
        self.jobs = self._needed(wish.goals)
        self.phases: list[list[Step]] = []
        if self.jobs:
            ensembles = Ensembles(snapshot, wish.goals)
            self.jobs = self._needed(ensembles.goals_with_holds())
            raise_all([error for job in self.jobs.values() for error in self._objections(job, ensembles)])
            each(lambda job: job.transfers, self.jobs.values())
            self.phases = self._phases(ensembles)

    def _needed(self, goals: Mapping[str, Goal]) -> dict[str, Job]:
        jobs = [
            Job(self.snapshot[name], goal, self.wish.sources.get(name, {})) for name, goal in goals.items()
        ]
        needed = each(lambda job: job.is_needed, jobs)
        return {job.name: job for job, is_needed in zip(jobs, needed, strict=True) if is_needed}

    def _objections(self, job: Job, ensembles: Ensembles) -> Iterator[TritonpackError]:
        live, state = job.live, job.goal.state
        if job.has_foreign_config and live.is_managed:
            saved = live.store.backend.describe(live.store.blob_key(live.identify("config.pbtxt").blake3))
            self.warnings.append(
                f"{job.name}: the config in the store was edited by hand; it moves to {saved}"
            )
        if not state:
            if live.foreign:
                problem = (
                    f"{job.name} cannot be removed: tritonpack did not write {', '.join(live.foreign[:5])}"
                )
                fix = "move or delete those objects first; left alone, they would stop Triton from starting"
                yield TritonpackError(problem, where=live.where, fix=fix)
            return
        for clash in ensembles.clashes(job.name, state):
            if self.wish.accepts_outage:
                self.warnings.append(f"{clash}; the ensemble may not answer until it is committed too")
            else:
                fix = "publish it under a new name, or pass --replace and accept a gap in the ensemble"
                yield TritonpackError(clash, where=live.where, fix=fix)
        if state.for_ensembles and max(state.versions) in state.for_ensembles:
            self.warnings.append(
                f"{job.name}: an ensemble keeps version {max(state.versions)} pinned, "
                "so that one answers requests that name no version"
            )
        if any(path.startswith("configs/") for path in state.shared):
            self.warnings.append(
                f"{job.name}: configs/ is not pinned, so servers that use it may load a version too early"
            )
        yield from self._incompatibilities(job)

    def _incompatibilities(self, job: Job) -> Iterator[TritonpackError]:
        state, platform = job.goal.state, self.wish.platform
        if not (state and platform and any(version.needs for version in state.versions.values())):
            return
        config = config_of(state)
        for version in state.own_versions.values():
            for problem, fix, certain, file in objections(version.needs, config, platform):
                where = f"{job.name}: {file}" if file else job.name
                if certain:
                    yield TritonpackError(problem, where=where, fix=fix)
                else:
                    self.warnings.append(f"{where}: {problem}; {fix}")

    def _phases(self, ensembles: Ensembles) -> list[list[Step]]:
        """Upwards, members serve old and new; then downwards, they drop the old and models are removed."""
        upwards: list[list[Step]] = []
        downwards: list[list[Step]] = []
        for layer in ensembles.layers(self.jobs):
            upwards.append([])
            downwards.insert(0, [])
            for job in map(self.jobs.__getitem__, layer):
                last = final_step(job)
                if (state := job.goal.state) and (old := ensembles.bridge(job.name, state)):
                    both = tuple(sorted([*old, *state.versions]))
                    upwards[-1].append(Step(job, pinned_text(config_of(state), both), both))
                    downwards[0].append(last)
                else:
                    (upwards[-1] if state else downwards[0]).append(last)
        return [phase for phase in (*upwards, *downwards) if phase]

    @cached_property
    def publication(self) -> Publication:
        changes = tuple(map(describe, self.jobs.values()))
        return Publication(
            verb=self.wish.verb,
            store=str(self.snapshot.store),
            triton_address=self.snapshot.store.triton_address,
            dry_run=True,
            release=self.number if changes else None,
            note=self.wish.note,
            changes=changes,
            phases=tuple(tuple(step.job.name for step in phase) for phase in self.phases),
            unchanged=tuple(sorted(self.wish.goals.keys() - self.jobs.keys())),
            skipped=self.wish.skipped,
            warnings=tuple(self.warnings),
            bytes_to_send=sum(change.bytes_to_send for change in changes),
        )


def final_step(job: Job) -> Step:
    state = job.goal.state
    return Step(job, state.config, tuple(state.versions)) if state else Step(job, None, ())
