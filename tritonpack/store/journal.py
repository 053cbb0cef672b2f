"""Write down what is about to happen, and then what has."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from itertools import islice

from tritonpack.store.job import Job
from tritonpack.store.ledger import Attempt, Change, Changes, Head, ModelEntry, Outcome, Release, Written
from tritonpack.store.lock import who_am_i
from tritonpack.store.proposal import Proposal
from tritonpack.store.store import Store

_MODELS_IN_A_SUMMARY = 8


class Journal:
    def __init__(self, store: Store, head: Head, tag: str | None) -> None:
        self._store, self.head, self._tag = store, head, tag

    def begin_release(self, proposal: Proposal, commit: str | None) -> None:
        jobs, wish = proposal.jobs, proposal.wish
        changes = {name: Change(before=job.live.entry.current, after=job.goal) for name, job in jobs.items()}
        self._store.write_changes(proposal.number, Changes(models=changes))
        pins = (
            (name, tuple(job.goal.state.versions if job.goal.state else ())) for name, job in jobs.items()
        )
        release = Release(
            number=proposal.number,
            verb=wish.verb,
            time=datetime.now(UTC).replace(microsecond=0),
            who=who_am_i(),
            commit=commit,
            project=wish.project,
            note=wish.note,
            model_count=len(jobs),
            models=dict(islice(pins, _MODELS_IN_A_SUMMARY)),
        )
        self.head = self.head.model_copy(update={"releases": (*self.head.releases, release)})
        self.begin(jobs.values(), is_rollback=wish.verb == "rollback")

    def begin(self, jobs: Iterable[Job], *, is_rollback: bool = False) -> None:
        entries = {}
        for job in jobs:
            entry, state = job.live.entry, job.goal.state
            attempt = Attempt(release=len(self.head.releases), goal=job.goal, is_rollback=is_rollback)
            attempts = (*(one for one in entry.attempts if one.goal.state != state), attempt)
            project = entry.project if job.live.owner or not state else (state.project or entry.project)
            entries[job.name] = entry.model_copy(update={"attempts": attempts, "project": project})
        self._save(entries)

    def finish(self, objects: Mapping[Job, dict[str, Written]], outcome: Outcome | None = None) -> None:
        if outcome:
            self._set(len(self.head.releases), outcome, "")
        self._save({job.name: self._finished(job, ours) for job, ours in objects.items()})

    def _finished(self, job: Job, objects: dict[str, Written]) -> ModelEntry:
        entry, state, live = self.head.models[job.name], job.goal.state, job.live
        attempted = {
            number: version.identity if number in live.pins else ""
            for earlier in live.attempted
            for number, version in earlier.versions.items()
        }
        published = {number: version.identity for number, version in state.versions.items()} if state else {}
        # A model that goes back to a time before it had a project stays in it, so that `--to` finds it again.
        is_earlier = state == entry.current.state or any(one.is_rollback for one in entry.attempts[-1:])
        return ModelEntry(
            project=state.project if state and (state.project or not is_earlier) else entry.project,
            current=job.goal,
            objects=objects,
            numbers=attempted | entry.numbers | published,
        )

    def set_outcome(self, number: int, outcome: Outcome, reason: str) -> None:
        self._set(number, outcome, reason)
        self._save({})

    def _set(self, number: int, outcome: Outcome, reason: str) -> None:
        releases = list(self.head.releases)
        releases[number - 1] = releases[number - 1].model_copy(update={"outcome": outcome, "reason": reason})
        self.head = self.head.model_copy(update={"releases": tuple(releases)})

    def _save(self, entries: Mapping[str, ModelEntry]) -> None:
        self.head = self.head.model_copy(update={"models": {**self.head.models, **entries}})
        self._tag = self._store.write_head(self.head, self._tag)
