"""What publish, rollback and promote return. A dry run returns the same, from the same decision."""

from typing import Literal

from tritonpack.records import Record
from tritonpack.store.config_changes import breaking_changes, changed_fields
from tritonpack.store.configs import config_of
from tritonpack.store.job import Job
from tritonpack.store.ledger import Verb


class FileStep(Record):
    path: str
    action: Literal["send", "copy", "move to history"]
    size: int
    bytes_to_send: int = 0


class ModelChange(Record):
    name: str
    action: Literal["add", "update", "repair", "remove"]
    adopted: bool
    """Whether someone else had put the model in the store."""
    mark: str
    versions_before: tuple[int, ...]
    versions: tuple[int, ...]
    new_versions: tuple[int, ...]
    """Those that were not pinned before, or had other content."""
    replaced_versions: tuple[int, ...]
    stopped_versions: tuple[int, ...]
    """Numbers that no longer answer."""
    config_changes: tuple[str, ...]
    breaking_changes: tuple[str, ...]
    files: tuple[FileStep, ...]
    bytes_to_send: int


class Publication(Record):
    verb: Verb
    store: str
    triton_address: str
    dry_run: bool
    release: int | None
    """The entry in the history, or None where nothing changes."""
    note: str = ""
    changes: tuple[ModelChange, ...]
    phases: tuple[tuple[str, ...], ...]
    """The models committed together, in order."""
    unchanged: tuple[str, ...]
    skipped: tuple[str, ...] = ()
    """Dot-files and the like, which stay home."""
    warnings: tuple[str, ...] = ()
    bytes_to_send: int


def describe(job: Job) -> ModelChange:
    before, after = job.live.state, job.goal.state
    old = {number: version.identity for number, version in before.versions.items()} if before else {}
    new = {number: version.identity for number, version in after.versions.items()} if after else {}
    configs = (config_of(before), config_of(after)) if before and after else None
    files = _file_steps(job)
    return ModelChange(
        name=job.name,
        action="remove" if not after else "add" if not before else "repair" if before == after else "update",
        adopted=bool(before) and not job.live.is_managed,
        mark=after.mark if after else "",
        versions_before=tuple(old),
        versions=tuple(new),
        new_versions=tuple(number for number in new if new[number] != old.get(number)),
        replaced_versions=tuple(number for number in new if new[number] != old.get(number, new[number])),
        stopped_versions=tuple(number for number in old if number not in new),
        config_changes=tuple(changed_fields(*configs)) if configs else (),
        breaking_changes=tuple(breaking_changes(*configs)) if configs else (),
        files=files,
        bytes_to_send=sum(step.bytes_to_send for step in files),
    )


def _file_steps(job: Job) -> tuple[FileStep, ...]:
    moved = [
        FileStep(path=path, action="move to history", size=job.live.objects[path].size)
        for path in (*job.displaced, *job.leftovers(job.live.state))
    ]
    sent = [
        FileStep(
            path=path, action="copy" if one.whole else "send", size=one.size, bytes_to_send=one.bytes_to_send
        )
        for path, one in job.transfers.items()
    ]
    return (*sent, *moved)
