"""Ensembles hold their members: which versions must stay pinned, and in what order models may change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from graphlib import CycleError, TopologicalSorter

from tritonpack.errors import TritonpackError, raise_all
from tritonpack.store.config_changes import breaking_changes, old_version_may_not_load
from tritonpack.store.configs import config_of, pinned_text
from tritonpack.store.ledger import Goal, ModelState, Version
from tritonpack.store.parallel import each
from tritonpack.store.snapshot import Snapshot

Steps = Mapping[str, Mapping[str, tuple[int, ...]]]
"""For each ensemble, the versions that it names of each member."""
Users = dict[str, dict[int, str]]
"""For each member, an ensemble that names each version."""


def _users(steps: Steps) -> Users:
    users: Users = defaultdict(dict)
    for ensemble, members in steps.items():
        for member, numbers in members.items():
            users[member] |= dict.fromkeys(numbers, ensemble)
    return users


def with_versions(state: ModelState, versions: Mapping[int, Version]) -> ModelState:
    """The state with its own versions and these, and the same mark."""
    own = state.own_versions
    pinned = dict(sorted({**versions, **own}.items(), key=lambda pair: pair[0]))
    if pinned == state.versions:
        return state
    others = tuple(number for number in pinned if number not in own)
    config = pinned_text(config_of(state), pinned)
    return state.model_copy(update={"versions": pinned, "for_ensembles": others, "config": config})


class Ensembles:
    """Every ensemble in the store, whoever put it there, before and after the goals are met."""

    def __init__(self, snapshot: Snapshot, goals: Mapping[str, Goal]) -> None:
        self._snapshot, self._goals = snapshot, goals
        self._read_changes = cache(snapshot.store.read_changes)
        names = list(snapshot.models)
        self._before = dict(zip(names, each(lambda name: snapshot[name].steps, names), strict=True))
        self._after = self._before | {
            name: goal.state.steps if goal.state else {} for name, goal in goals.items()
        }
        self._users_before, self._users_after = _users(self._before), _users(self._after)

    def goals_with_holds(self) -> dict[str, Goal]:
        """The goals, with members pinning what ensembles name and no more."""
        members = {
            m for name in self._goals for steps in (self._before, self._after) for m in steps.get(name, ())
        }
        goals = {}
        for name in sorted({*self._goals, *members}):
            goal = self._goals.get(name) or self._snapshot[name].recorded.current
            if goal.state:
                held = {
                    n: self._version(name, n, goal.state) for n in self._users_after.get(name, {}) if n >= 0
                }
                state = with_versions(goal.state, {n: version for n, version in held.items() if version})
                if name in self._goals or state != goal.state:
                    goals[name] = Goal(state=state, origin=goal.origin)
            elif name in self._goals:
                goals[name] = goal
        raise_all(list(self._missing_members(goals)))
        return goals

    def _version(self, name: str, number: int, state: ModelState) -> Version | None:
        live = self._snapshot[name]
        for known in (state, live.state, *live.attempted):
            if known and number in known.versions:
                return known.versions[number]
        for release in reversed(self._snapshot.head.releases if number in live.entry.numbers else ()):
            change = self._read_changes(release.number).models.get(name)
            if change and change.before.state and number in change.before.state.versions:
                return change.before.state.versions[number]
        return None

    def _missing_members(self, goals: Mapping[str, Goal]) -> Iterator[TritonpackError]:
        for ensemble, members in self._after.items():
            for member, numbers in members.items():
                if ensemble not in goals and member not in goals:
                    continue
                state = goals[member].state if member in goals else None
                pins = (state.versions if state else ()) if member in goals else self._snapshot[member].pins
                if missing := [number for number in numbers if not pins or number not in (-1, *pins)]:
                    what = f"version {missing[0]} of {member}" if pins else member
                    yield TritonpackError(
                        f"the ensemble {ensemble} needs {what}, which the store would not serve",
                        where=self._snapshot.store,
                        fix="change the ensemble first, or in the same command as its member",
                    )

    def clashes(self, name: str, state: ModelState) -> list[str]:
        """Why an ensemble that stays may not load, for a while or for good, once its member has this state."""
        live = self._snapshot[name]
        users = {
            number: user for number, user in self._users_before.get(name, {}).items() if self._after[user]
        }
        if not users or not live.pins:
            return []
        new = config_of(state)
        reasons = breaking_changes(live.config, new)
        if not reasons and users.keys() - {-1, *state.own_versions}:
            reasons = old_version_may_not_load(live.config, new)
        return [f"{name} is a member of {min(users.values())}, and {reason}" for reason in reasons]

    def bridge(self, name: str, state: ModelState) -> list[int]:
        """The old versions that the member must serve until its ensembles have moved on."""
        old = set(self._users_before.get(name, {})).intersection(self._snapshot[name].pins) - set(
            state.versions
        )
        return [] if self.clashes(name, state) else sorted(old)

    def layers(self, names: Iterable[str]) -> list[list[str]]:
        """Members before the ensembles that name them."""
        grouped = defaultdict(list)
        for name in names:
            grouped[self._depths.get(name, 0)].append(name)
        return [grouped[depth] for depth in sorted(grouped)]

    @cached_property
    def _depths(self) -> dict[str, int]:
        graph = {name: {*(members or self._before.get(name, {}))} for name, members in self._after.items()}
        depths: dict[str, int] = {}
        try:
            for name in TopologicalSorter(graph).static_order():
                depths[name] = max((depths[member] + 1 for member in graph.get(name, ())), default=0)
        except CycleError as error:
            problem = f"these ensembles name each other: {' -> '.join(error.args[1])}"
            raise TritonpackError(problem, where=self._snapshot.store, fix="break the circle") from None
        return depths
