"""Decide under which numbers a store holds a candidate's versions."""

from dataclasses import dataclass

from tritonpack.errors import TritonpackError
from tritonpack.store.candidate import BUILT_IN, Candidate
from tritonpack.store.ledger import Version, is_content
from tritonpack.store.snapshot import LiveModel, version_of

Placed = dict[int, tuple[int, Version]]
"""For each of the candidate's numbers, the store's number and what that will hold."""


@dataclass(frozen=True)
class Numbering:
    candidate: Candidate
    live: LiveModel
    bump: bool
    replace: bool

    def place(self) -> Placed:
        placed: Placed = {}
        for number in sorted(self.candidate.versions):
            placed[number] = self._place(number, {taken for taken, _ in placed.values()})
        return placed

    def _place(self, number: int, taken: set[int]) -> tuple[int, Version]:
        version = self.candidate.versions[number]
        keeps_number = version.fixed or not version.inputs_digest
        same = {n: known for n, known in self._same_as(version).items() if n not in taken}
        if keeps_number and number in same:
            return number, same[number]
        if keeps_number and (version.fixed or self.replace or not self._is_used(number, version)):
            return number, self.candidate.full_version(number)
        if same:
            return next(iter(same.items()))
        if keeps_number and not self.bump:
            raise TritonpackError(
                f"version {number} of {self.candidate.name} is already published with other content",
                where=self.live.where,
                fix=f"pass --bump to publish it as version {self._next(taken, keeps_number)}, "
                f"or --replace to keep the number {number} for clients that ask for it",
            )
        return self._next(taken, keeps_number), self.candidate.full_version(number)

    def _same_as(self, version: Version) -> dict[int, Version]:
        """Pinned versions first, then those that an unfinished run began to send."""
        state = self.live.state
        known = [*sorted(state.own_versions.items(), reverse=True), *state.versions.items()] if state else []
        known += [pair for attempt in self.live.attempted for pair in attempt.own_versions.items()]
        same: dict[int, Version] = {}
        for number, other in known:
            if number not in same and self._matches(version, other) and self._can_be_whole(number, other):
                same[number] = other
        return same

    def _matches(self, version: Version, other: Version) -> bool:
        if version.inputs_digest and not self.candidate.exact:
            return (version.inputs_digest, version.fixed) == (other.inputs_digest, other.fixed)
        return version.identity == other.identity

    def _can_be_whole(self, number: int, version: Version) -> bool:
        """Whether each file is in place, or is missing and at hand."""
        return all(
            self.live.holds(path, file)
            if (path := f"{number}/{name}") in self.live.objects
            else file.blake3 in self.candidate.sources or file.blake3 in BUILT_IN
            for name, file in version.files.items()
        )

    def _is_used(self, number: int, version: Version) -> bool:
        """Whether the number stands for other content, now or in the past."""
        live = self.live
        if live.entry.numbers.get(number, "") not in ("", version.identity):
            return True
        never_served = live.owned if number not in live.pins else set()
        for path in live.objects.keys() - never_served:
            name = path.partition("/")[2]
            counts = version_of(path) == number and name and is_content(name) and not path.endswith("/")
            if counts and not (name in version.files and live.holds(path, version.files[name])):
                return True
        return False

    def _next(self, taken: set[int], keeps_number: bool) -> int:
        attempted = [number for state in self.live.attempted for number in state.versions]
        local = self.candidate.versions if keeps_number else ()
        return 1 + max([0, *taken, *local, *attempted, *self.live.present, *self.live.entry.numbers])
