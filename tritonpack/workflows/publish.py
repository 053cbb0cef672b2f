from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from tritonpack.progress import Progress, silent
from tritonpack.store import LOCK_TIMEOUT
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
    lock_timeout: float = LOCK_TIMEOUT,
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
        found.require_room(Path(repository), models, progress)
        platform = found.platform(Platform(triton=triton, tensorrt=tensorrt, gpus=tuple(gpus)))
        rules = Rules(found.project_or(project), bump, replace, prune, platform)
        with Publisher(
            found.store, dry_run=dry_run, lock_timeout=lock_timeout, progress=progress
        ) as publisher:
            return publisher.publish(Path(repository), rules, models=models, hasher=hasher)
