from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from tritonpack.errors import UsageError, suggest
from tritonpack.progress import Progress, silent
from tritonpack.store.local_files import Hasher

if TYPE_CHECKING:
    from tritonpack.store.results import Publication
    from tritonpack.workflows.stores import Access


def publish(
    repository: str | Path,
    store: str | Path,
    *,
    models: Sequence[str] = (),
    project: str | None = None,
    bump: bool = False,
    replace: bool = False,
    prune: bool = False,
    triton: str | None = None,
    tensorrt: str | None = None,
    gpus: Sequence[str] = (),
    dry_run: bool = False,
    lock_timeout: float = 300,
    progress: Progress = silent,
    **access: Unpack["Access"],
) -> "Publication":
    """Check a Triton repository and commit what has changed to a store, or to a target's store."""
    with Hasher() as hasher:
        # Hashing a gigabyte takes about as long as these imports, so the two overlap.
        hasher.start_on_newest_versions(Path(repository))
        from tritonpack.repository.compatibility import Platform
        from tritonpack.store.offers import Rules
        from tritonpack.store.publisher import Publisher
        from tritonpack.workflows.stores import resolve_store

        found = resolve_store(store, **access)
        if not found.target:
            _require_no_mistyped_target(store, Path(access.get("project_dir", ".")))
        found.require_room(Path(repository), progress)
        platform = found.platform(Platform(triton=triton, tensorrt=tensorrt, gpus=tuple(gpus)))
        rules = Rules(found.project_or(project), bump, replace, prune, platform)
        with Publisher(
            found.store, dry_run=dry_run, lock_timeout=lock_timeout, progress=progress
        ) as publisher:
            return publisher.publish(Path(repository), rules, models=models, hasher=hasher)


def _require_no_mistyped_target(store: str | Path, project_dir: Path) -> None:
    """Taken for a new folder, it would be published to, and no server would see it."""
    if isinstance(store, str) and "/" not in store and not Path(store).exists():
        from tritonpack.project.file import PROJECT_FILE, load_project

        if (project_dir / PROJECT_FILE).is_file() and (targets := load_project(project_dir).targets):
            fix = f"write ./{store} for a new folder; for a target, {suggest(store, targets)}"
            raise UsageError(f'there is no target or folder "{store}"', fix=fix)
