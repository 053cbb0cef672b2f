"""Compiled models on this machine, by the digest of all that went into them."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.files import cache_dir, digest_file, file_lock
from tritonpack.records import Stored
from tritonpack.workflows.build.compiled import Compiled

ENTRY = "entry.json"


class Entry(Stored):
    compiled: Compiled
    files: dict[str, str]
    """BLAKE3 by file name."""


def compile_once(key: str, compile_into: Callable[[Path], Compiled]) -> tuple[Compiled, Path]:
    """The cached result and its folder. An entry is written last and verified on use, so none is half done."""
    folder = cache_dir("plans") / key
    with file_lock(folder):
        if not (entry := read_entry(folder)):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                compiled = compile_into(folder)
                entry = Entry(
                    compiled=compiled, files={one.name: digest_file(one) for one in folder.iterdir()}
                )
                (folder / ENTRY).write_bytes(entry.dump())
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
    return entry.compiled, folder


def read_entry(folder: Path) -> Entry | None:
    with suppress(OSError, TritonpackError):
        entry = Entry.parse((folder / ENTRY).read_bytes(), folder / ENTRY)
        if all(digest_file(folder / name) == digest for name, digest in entry.files.items()):
            return entry
    return None
