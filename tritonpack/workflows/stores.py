"""Resolve a STORE argument, which may be the name of a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from tritonpack.errors import UsageError, suggest
from tritonpack.paths import exists, is_file
from tritonpack.progress import Event, Progress
from tritonpack.repository.compatibility import Platform
from tritonpack.store.folder import FolderBackend
from tritonpack.store.store import Store, open_store

if TYPE_CHECKING:
    from tritonpack.project.targets import Target


class Access(TypedDict, total=False):
    """How to reach a STORE: the keywords of `resolve_store`."""

    endpoint_url: str | None
    state: str | Path | None
    ca_cert: str | Path | None
    project_dir: str | Path


@dataclass(frozen=True)
class Resolved:
    store: Store
    target: "Target | None" = None
    project: str | None = None
    """The project's name, where the argument named one of its targets."""
    target_name: str = ""
    project_dir: Path = Path()

    def project_or(self, asked: str | None) -> str | None:
        return self.project if asked is None else asked

    def platform(self, asked: Platform | None = None) -> Platform:
        """What the target declares, except where `asked` says otherwise."""
        declared = self.target.model_dump(include=set(Platform.model_fields)) if self.target else {}
        return Platform(**declared | (asked.model_dump(exclude_defaults=True) if asked else {}))

    def require_room(self, repository: Path, models: Sequence[str], progress: Progress) -> None:
        """Refuse a language model that the target's `gpu_memory` cannot hold."""
        if self.target and self.target.gpu_memory:
            from tritonpack.repository.check.run import check_fit_alone

            report = check_fit_alone(repository, self.target.gpu_memory)
            findings = tuple(one for one in report.findings if not models or one.model in models)
            report.model_copy(update={"findings": findings}).raise_for_errors()
            for finding in findings:
                progress(Event(finding.as_error().problem, warning=True))


def resolve_store(
    store: str | Path,
    *,
    endpoint_url: str | None = None,
    state: str | Path | None = None,
    ca_cert: str | Path | None = None,
    project_dir: str | Path = ".",
) -> Resolved:
    """Arguments win over the target's keys."""
    found = None
    if isinstance(store, str) and "/" not in store:
        from tritonpack.project.file import find_target

        found = find_target(store, project_dir)
    if not found:
        _require_no_mistyped_target(store, Path(project_dir))
        return Resolved(open_store(store, endpoint_url=endpoint_url, state=state, ca_cert=ca_cert))
    project, target = found
    opened = open_store(
        target.store,
        endpoint_url=endpoint_url or target.endpoint_url,
        state=state or target.state,
        ca_cert=ca_cert or target.store_ca_cert,
    )
    return Resolved(opened, target, project.project, str(store), Path(project_dir))


def resolve_existing_store(store: str | Path, **access: Unpack[Access]) -> Resolved:
    """For verbs that never begin a store. A mistyped path, or a target outside its project, is not an empty one."""
    found = resolve_store(store, **access)
    if not found.target and isinstance(found.store.backend, FolderBackend) and found.store.is_absent:
        fix = "check the path; for a target, run this in the project's folder, or name that folder with -C"
        raise _no_such_target(store, fix)
    return found


def _require_no_mistyped_target(store: str | Path, project_dir: Path) -> None:
    """Taken for a new folder, it would be written to or found empty, with no word of the mistake."""
    if _is_unknown_name(store):
        from tritonpack.project.file import PROJECT_FILE, load_project

        if is_file(project_dir / PROJECT_FILE) and (targets := load_project(project_dir).targets):
            fix = f"write ./{store} for a new folder; for a target, {suggest(str(store), targets)}"
            raise _no_such_target(store, fix)


def _is_unknown_name(store: str | Path) -> bool:
    return isinstance(store, str) and "/" not in store and not exists(Path(store))


def _no_such_target(store: str | Path, fix: str) -> UsageError:
    return UsageError(f'there is no target or folder "{store}"', fix=fix)
