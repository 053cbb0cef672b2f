"""What publish and promote want of a store."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tritonpack.errors import UsageError
from tritonpack.repository.compatibility import Platform
from tritonpack.store.candidate import BUILT_IN, Candidate
from tritonpack.store.ledger import Goal, Head, ModelState, Verb
from tritonpack.store.proposal import Wish
from tritonpack.store.snapshot import Snapshot
from tritonpack.store.states import states_for


@dataclass(frozen=True)
class Rules:
    """The flags of publish and promote."""

    project: str | None = None
    """None leaves it to the models' own records; an empty name means no project."""
    bump: bool = False
    replace: bool = False
    prune: bool = False
    platform: Platform = field(default_factory=Platform)

    def __post_init__(self) -> None:
        if self.bump and self.replace:
            raise UsageError("--bump and --replace exclude each other", fix="pass one of them")
        self.platform.require_valid()


def wish_for(verb: Verb, candidates: Sequence[Candidate], rules: Rules, snapshot: Snapshot) -> Wish:
    number = len(snapshot.head.releases) + 1
    states = states_for(candidates, snapshot, bump=rules.bump, replace=rules.replace)
    goals = {
        name: _goal(state, snapshot[name].entry.current, snapshot.head) for name, state in states.items()
    }
    projects = {candidate.project for candidate in candidates}
    if rules.prune:
        goals |= dict.fromkeys(_pruned(snapshot, projects, rules).difference(goals), Goal(origin=number))
    return Wish(
        verb,
        goals,
        sources={candidate.name: {**BUILT_IN, **candidate.sources} for candidate in candidates},
        project=next(iter(projects)) if len(projects) == 1 else None,
        platform=rules.platform,
        accepts_outage=rules.replace,
    )


def _goal(state: ModelState, current: Goal, head: Head) -> Goal:
    """A model that is as it was keeps its origin, so that a rollback passes over a mere repair."""
    number, before = len(head.releases) + 1, current.state
    if not before or _essence(before) != _essence(state):
        return Goal(state=state, origin=number)
    origin = number if head.outcome_of(current) == "failed" else current.origin
    return Goal(state=state if state.for_ensembles else before, origin=origin)


def _essence(state: ModelState) -> object:
    return state.mark, state.project, state.own_versions


def _pruned(snapshot: Snapshot, projects: set[str | None], rules: Rules) -> set[str]:
    owners = {name: live.owner for name, live in snapshot.models.items() if live.is_managed}
    unnamed_among_named = projects == {None} and rules.project is None and any(owners.values())
    if len(projects) > 1 or unnamed_among_named:
        raise unclear_project("--prune", snapshot, {*projects, *owners.values()})
    return {name for name, owner in owners.items() if owner in projects}


def unclear_project(what: str, snapshot: Snapshot, projects: set[str | None]) -> UsageError:
    names = ", ".join(sorted(f'"{project or ""}"' for project in projects))
    problem = f"{what} stays within one project, and it is not clear which"
    return UsageError(problem, where=snapshot.store, fix=f"pass --project with one of {names}")
