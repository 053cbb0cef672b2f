"""Digests of large files, remembered for as long as the file is untouched."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tritonpack.files import cache_dir, digest_bytes, digest_file
from tritonpack.paths import is_file

_WORTH_REMEMBERING = 2**24


def remembered_digest(path: Path, compute: Callable[[Path], str] = digest_file) -> str:
    """As `compute`. Any write moves a file's change time, which no program can set back."""
    if path.stat().st_size < _WORTH_REMEMBERING:
        return compute(path)
    name = digest_bytes(compute.__name__.encode() + bytes(path.resolve()))[:32]
    note, state = cache_dir("digests") / name, _state(path)
    noted_state, _, digest = (note.read_text("latin-1") if is_file(note) else "").partition("=")
    if noted_state != state or len(digest) != 64:
        digest = compute(path)
        with suppress(OSError):
            note.write_text(f"{state}={digest}")
    return digest


def _state(path: Path) -> str:
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def sha256(path: Path) -> str:
    return remembered_digest(path, _compute_sha256)


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
