"""Compiled models by the digest of all that went into them: on this machine, and on a shared shelf."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import StringConstraints

from tritonpack.errors import TritonpackError
from tritonpack.files import cache_dir, digest_file, file_lock, read_bytes, replacing, writing
from tritonpack.paths import is_file
from tritonpack.progress import Event, Progress
from tritonpack.records import Stored
from tritonpack.repository.manifest import ANSWERS, BUILD_LOG
from tritonpack.workflows.build.compiled import PLAN, Compiled

if TYPE_CHECKING:
    from tritonpack.store.shelf import Shelf

ENTRY = "entry.json"
_LOCAL_BYTES = 50 * 2**30
_SECONDS_IN_USE = 24 * 3600

_PlainName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class Entry(Stored):
    compiled: Compiled
    files: dict[_PlainName, _PlainName]
    """BLAKE3 by file name."""


class Cache:
    """An entry is written last and verified on every use, so a failed or killed build leaves none."""

    def __init__(self, shared: str | None = None) -> None:
        self._shared = shared

    @cached_property
    def shelf(self) -> "Shelf | None":
        if not self._shared:
            return None
        from tritonpack.store.shelf import Shelf

        return Shelf(self._shared)

    def find(self, key: str, progress: Progress) -> tuple[Compiled, Path] | None:
        folder = cache_dir("plans") / key
        with file_lock(folder):
            entry = self._find(folder, progress)
        return (entry.compiled, folder) if entry else None

    def compile_once(
        self, key: str, compile_into: Callable[[Path], Compiled], progress: Progress
    ) -> tuple[Compiled, Path]:
        folder = cache_dir("plans") / key
        with file_lock(folder):
            if not (entry := self._find(folder, progress)):
                with _filling(folder):
                    compiled = compile_into(folder)
                    entry = Entry(compiled=compiled, files=_digests(folder))
                    (folder / ENTRY).write_bytes(entry.dump())
                self._share(folder, entry, progress, replace=True)
                if compiled.plans:
                    _evict_old_entries()
        return entry.compiled, folder

    @contextmanager
    def timings(self, key: str, scratch: Path, progress: Progress) -> Iterator[Path]:
        """A copy of TensorRT's timing cache, which replaces the kept one if the block ends well."""
        kept, copy = cache_dir("timings") / key, scratch / "timings"
        with _tolerating_outage(progress):
            if self.shelf:
                self.shelf.download(f"timings/{key}", copy)
        if is_file(kept) and not is_file(copy):
            shutil.copyfile(kept, copy)
        yield copy
        if is_file(copy):
            with file_lock(kept), replacing(kept) as part:
                shutil.copyfile(copy, part)
            with _tolerating_outage(progress):
                if self.shelf:
                    self.shelf.upload(f"timings/{key}", copy)

    def _find(self, folder: Path, progress: Progress) -> Entry | None:
        if entry := _read_entry(folder):
            os.utime(folder)
            progress(Event("taken from the cache"))
            self._share(folder, entry, progress)
            return entry
        with _tolerating_outage(progress):
            if self.shelf and (content := self.shelf.read(f"plans/{folder.name}/{ENTRY}")):
                with _filling(folder):
                    for name, digest in Entry.parse(content, self.shelf.address).files.items():
                        self.shelf.download(f"plans/{folder.name}/{digest}", folder / name)
                    (folder / ENTRY).write_bytes(content)
                    if not (entry := _read_entry(folder)):
                        raise TritonpackError("its files do not match their digests")
                progress(Event("taken from the shared cache"))
                return entry
        return None

    def _share(self, folder: Path, entry: Entry, progress: Progress, *, replace: bool = False) -> None:
        """Files are named by their digests, so that two machines that build at once cannot mix their entries."""
        with _tolerating_outage(progress):
            if self.shelf and (replace or not self.shelf.read(f"plans/{folder.name}/{ENTRY}")):
                for name, digest in entry.files.items():
                    self.shelf.upload(f"plans/{folder.name}/{digest}", folder / name)
                self.shelf.write(f"plans/{folder.name}/{ENTRY}", entry.dump())


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        with writing(folder):
            yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


@contextmanager
def _tolerating_outage(progress: Progress) -> Iterator[None]:
    try:
        yield
    except (TritonpackError, OSError) as error:
        progress(Event(f"the shared cache cannot be used: {getattr(error, 'problem', error)}", warning=True))


def _digests(folder: Path) -> dict[str, str]:
    return {one.name: digest_file(one) for one in folder.iterdir() if one.name != ENTRY}


def _read_entry(folder: Path) -> Entry | None:
    with suppress(OSError, TritonpackError):
        entry = Entry.parse(read_bytes(folder / ENTRY), folder / ENTRY)
        needed = {ANSWERS, BUILD_LOG, *entry.compiled.plans} if entry.compiled.signature else {PLAN}
        if needed <= entry.files.keys() and entry.files == _digests(folder):
            return entry
    return None


def _evict_old_entries() -> None:
    with suppress(OSError):  # another build may be evicting too
        total, folders = 0, sorted(cache_dir("plans").iterdir(), key=lambda one: -one.stat().st_mtime)
        for folder in folders:
            total += sum(file.stat().st_size for file in folder.iterdir())
            if total > _LOCAL_BYTES and folder.stat().st_mtime < folders[0].stat().st_mtime - _SECONDS_IN_USE:
                shutil.rmtree(folder)
