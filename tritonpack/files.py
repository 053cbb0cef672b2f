"""Local files: digests, text as people save it, and the cache folder."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from blake3 import blake3
from platformdirs import user_cache_path

from tritonpack.errors import TritonpackError

MAX_TEXT_BYTES = 16 * 2**20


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


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 file, with or without a byte-order mark, with line ends made `\\n`."""
    if not path.is_file():
        raise TritonpackError("there is no such file", where=path, fix="check the path")
    if (size := path.stat().st_size) > limit:
        problem = f"this file has {size:,} bytes; the limit is {limit:,}"
        raise TritonpackError(problem, where=path, fix="check that it is the right file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        problem = f"this file is not UTF-8 text (byte {error.start})"
        raise TritonpackError(problem, where=path, fix="save it as UTF-8") from error
