"""Local files: digests, text as people save it, and the cache folder."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from blake3 import blake3
from platformdirs import user_cache_path

from tritonpack.errors import TritonpackError
from tritonpack.paths import is_file

MAX_TEXT_BYTES = 16 * 2**20
MAX_RECORD_BYTES = 2**30


def cache_dir(purpose: str) -> Path:
    folder = Path(os.environ.get("TRITONPACK_CACHE") or user_cache_path("tritonpack")) / purpose
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def file_lock(path: Path) -> AbstractContextManager[object]:
    """Keeps other threads and processes from working on `path` at the same time."""
    from filelock import FileLock

    return FileLock(cache_dir("locks") / digest_bytes(bytes(path))[:32])


def digest_file(path: Path) -> str:
    """BLAKE3 of a file of any size, in constant memory."""
    hasher = blake3(max_threads=blake3.AUTO if path.stat().st_size > 2**24 else 1)
    with path.open("rb") as file:
        while block := file.read(2**22):
            hasher.update(block)
    return hasher.hexdigest()


def digest_bytes(content: bytes) -> str:
    return blake3(content).hexdigest()


def require_within(limit: int, size: int, where: object) -> None:
    if size > limit:
        problem = f"this file has {size:,} bytes; the limit is {limit:,}"
        raise TritonpackError(problem, where=where, fix="check that it is the right file")


def read_bytes(path: Path, limit: int = MAX_RECORD_BYTES) -> bytes:
    require_within(limit, path.stat().st_size, path)
    return path.read_bytes()


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file, with or without a byte-order mark, with line ends made `\\n`."""
    if not is_file(path):
        raise TritonpackError("there is no such file", where=path, fix="check the path")
    require_within(limit, path.stat().st_size, path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        problem = f"this file is not UTF-8 text (byte {error.start})"
        raise TritonpackError(problem, where=path, fix="save it as UTF-8") from error


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """A write that finds the disk full names no file by itself."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or (str(path) if error.errno else None)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    part = path.with_name(f".{path.name}.part")
    try:
        with writing(path):
            yield part
        part.replace(path)
    finally:
        with suppress(OSError):
            part.unlink()
