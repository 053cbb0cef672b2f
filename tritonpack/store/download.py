"""From a store to local files."""

import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tritonpack.errors import TritonpackError, UsageError, suggest
from tritonpack.paths import exists, is_dir, is_file
from tritonpack.progress import Progress, silent
from tritonpack.records import Record, is_safe_path
from tritonpack.relations import with_members
from tritonpack.repository.config import CONFIG
from tritonpack.store.backend import Transfer
from tritonpack.store.folder import FolderBackend
from tritonpack.store.ledger import File
from tritonpack.store.local_files import Hasher
from tritonpack.store.parallel import each, run_counted
from tritonpack.store.served import ServedModel
from tritonpack.store.snapshot import LiveModel, Snapshot, is_litter, version_of
from tritonpack.store.store import Store


class PulledModel(Record):
    name: str
    versions: tuple[int, ...]
    action: str
    """`download`, `replace` or `keep`, where the folder already holds the same."""
    size: int
    verified: bool
    """False for a model that tritonpack did not publish, which has no digests."""


class Pull(Record):
    store: str
    folder: Path
    dry_run: bool
    models: tuple[PulledModel, ...]


def pull_models(
    store: Store,
    folder: Path,
    *,
    models: Sequence[str] = (),
    project: str | None = None,
    replace: bool = False,
    dry_run: bool = False,
    progress: Progress = silent,
) -> Pull:
    if is_file(folder):
        raise UsageError("this is a file, not a folder", where=folder, fix="name another folder")
    lives = _chosen(Snapshot(store), models, project)
    _require_apart(store, [folder.resolve() / live.name for live in lives])
    wanted = {live.name: _files(live) for live in lives}
    actions = {live.name: _action(folder / live.name, live, wanted[live.name], replace) for live in lives}
    if not dry_run and (names := [name for name, action in actions.items() if action != "keep"]):
        _download({name: wanted[name] for name in names}, folder, progress)
    pulled = [
        PulledModel(
            name=live.name,
            versions=tuple(state.versions if (state := live.recorded.current.state) else live.pins),
            action=actions[live.name],
            size=sum(transfer.size for transfer in wanted[live.name].values()),
            verified=live.is_managed,
        )
        for live in lives
    ]
    return Pull(store=str(store), folder=folder, dry_run=dry_run, models=tuple(pulled))


def _require_apart(store: Store, folders: list[Path]) -> None:
    for own in (Path(store.root), Path(store.record_key(""))):
        for folder in folders:
            if folder.is_relative_to(own) or own.is_relative_to(folder):
                raise UsageError(
                    "this folder overlaps the store itself", where=folder, fix="name another folder"
                )


def _chosen(snapshot: Snapshot, models: Sequence[str], project: str | None) -> list[LiveModel]:
    """With the members of their ensembles, whoever's they are."""
    served = {
        name: live
        for name, live in snapshot.models.items()
        if _is_served(live) and project in (None, live.recorded.project or "")
    }
    for name in set(models) - served.keys():
        raise UsageError(f'there is no model "{name}"', where=snapshot.store, fix=suggest(name, served))
    if not served:
        raise TritonpackError("there is no model to pull", where=snapshot.store, fix="see tritonpack status")

    def served_members(name: str) -> list[str]:
        state = snapshot[name].recorded.current.state
        members = state.steps if state else snapshot[name].steps
        return [member for member in members if _is_served(snapshot[member])]

    return [snapshot[name] for name in with_members(models or served, served_members)]


def _is_served(live: LiveModel) -> bool:
    return bool(live.recorded.current.state if live.is_managed else live.pins)


def _files(live: LiveModel) -> dict[str, Transfer]:
    """By path in the model's folder. A path that ends in a slash is an empty folder."""
    if state := live.recorded.current.state:
        model, config = ServedModel(live.store, live.name, state, 0), state.config.encode()
        files = {
            p: Transfer(file.size, file.blake3, model.reader(p, file)) for p, file in state.files.items()
        }
        return files | {CONFIG: Transfer(len(config), File.of(config).blake3, lambda *_: config)}
    paths = [path for path in live.objects if version_of(path) in (None, *live.pins) and not is_litter(path)]
    for path in paths:
        if not is_safe_path(f"{live.name}/{path}"):
            problem = f'the key "{live.name}/{path}" would be written outside the folder'
            raise TritonpackError(problem, where=live.store, fix="delete or rename that object")
    read = live.store.backend.read
    files = {path: Transfer(live.objects[path].size, "", partial(read, live.key(path))) for path in paths}
    empty = set(live.pins) - set(map(version_of, paths))
    return files | {f"{number}/": Transfer(0, "", lambda *_: b"") for number in empty}


def _action(folder: Path, live: LiveModel, files: dict[str, Transfer], replace: bool) -> str:
    if not exists(folder) and not folder.is_symlink():
        return "download"
    if _holds(folder, live, files):
        return "keep"
    if not replace:
        fix = "pull into another folder, or pass --replace to delete what is here"
        raise TritonpackError("this folder already holds something else", where=folder, fix=fix)
    return "replace"


def _holds(folder: Path, live: LiveModel, files: dict[str, Transfer]) -> bool:
    """Whether the folder has these files and no others, but for what serving it leaves behind."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if is_file(path)}
    empty = {name for name in files if name.endswith("/")}
    paths = {name: path for name, path in found.items() if name in files or not is_litter(name)}
    sizes = {name: transfer.size for name, transfer in files.items() if name not in empty}
    if {name: path.stat().st_size for name, path in paths.items()} != sizes:
        return False
    with Hasher() as hasher:
        started = {name: hasher.start(path) for name, path in paths.items()}
        return all(is_dir(folder / name) for name in empty) and all(
            started[name].result().digest == (files[name].digest or live.identify(name).blake3)
            for name in paths
        )


def _download(models: dict[str, dict[str, Transfer]], folder: Path, progress: Progress) -> None:
    """Into a new folder first, so that no link that is already there is followed."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".tritonpack.", dir=folder))
    try:
        _save(
            {f"new/{name}/{p}": one for name in models for p, one in models[name].items()}, scratch, progress
        )
        (scratch / "old").mkdir()
        for name in models:
            if exists(folder / name) or (folder / name).is_symlink():
                (folder / name).rename(scratch / "old" / name)
            (scratch / "new" / name).rename(folder / name)
    finally:
        for old in scratch.glob("old/*"):
            if not exists(folder / old.name):  # stopped between the two renames
                old.rename(folder / old.name)
        shutil.rmtree(scratch, ignore_errors=True)


def _save(transfers: dict[str, Transfer], folder: Path, progress: Progress) -> None:
    root, uploads = folder.resolve().as_posix(), []
    backend = FolderBackend(root)
    for path, transfer in transfers.items():
        if path.endswith("/"):
            (folder / path).mkdir(parents=True, exist_ok=True)
        else:
            uploads.append(backend.begin(f"{root}/{path}", transfer))
    total = sum(transfer.size for transfer in transfers.values())
    run_counted([step for upload in uploads for step in upload.steps], "downloading", total, progress)
    each(lambda upload: upload.finish(), uploads)
