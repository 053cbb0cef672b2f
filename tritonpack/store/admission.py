"""Whether a local repository may be published to a store."""

from collections.abc import Sequence
from pathlib import Path

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import is_dir
from tritonpack.repository.layout import is_private
from tritonpack.store.local import LocalRepository
from tritonpack.store.local_files import Hasher
from tritonpack.store.snapshot import Snapshot
from tritonpack.store.store import Store


def require_apart(repository: Path, store: Store) -> None:
    source, root = repository.resolve(), Path(store.root)
    if source == root:
        problem = "the repository and the store are the same folder"
    elif root.is_relative_to(source) and not is_private(root.relative_to(source).parts[0]):
        problem = "the store lies inside the repository, where it would be taken for a model"
    else:
        return
    raise UsageError(problem, where=repository, fix="name another store")


def checked_repository(
    repository: Path, models: Sequence[str], hasher: Hasher, snapshot: Snapshot
) -> tuple[LocalRepository, tuple[str, ...]]:
    """The repository, hashing in the background, and what the check warns of."""
    from tritonpack.repository.check import check_repository

    try:
        local = LocalRepository(repository, hasher, models)
    except TritonpackError:
        if is_dir(repository):
            check_repository(repository, skip_private=True).raise_for_errors()
        raise
    report = check_repository(
        repository, known_models=snapshot.configs(local.missing_members), skip_private=True
    )
    report.raise_for_errors()
    warnings = (finding for finding in report.findings if finding.severity == "warning")
    return local, tuple(finding.as_error().problem for finding in warnings)
