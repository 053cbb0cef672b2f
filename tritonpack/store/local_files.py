"""The files of a local repository and their digests. This module is light, so hashing can start early."""

import mmap
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

from blake3 import blake3

from tritonpack.errors import TritonpackError
from tritonpack.paths import is_dir, is_file
from tritonpack.store.parallel import each
from tritonpack.store.parts import digest_part, part_ranges

_WINDOW = 2**26
"""Hashed in one call. Between calls a thread must wait for the interpreter, which imports keep busy."""


@dataclass(frozen=True)
class LocalFile:
    path: Path
    size: int
    digest: str
    modified: int

    def read(self, offset: int, length: int) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            content = file.read(length)
            status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns, len(content)) != (self.size, self.modified, length):
            problem = "this file changed while it was being published"
            raise TritonpackError(problem, where=self.path, fix="run the command again once it is written")
        return content

    def digest_parts(self) -> tuple[str, ...]:
        ranges = part_ranges(self.size)
        return tuple(each(self._digest_part, ranges, 4)) if len(ranges) > 1 else ()

    def _digest_part(self, part: tuple[int, int]) -> str:
        with self.path.open("rb", buffering=0) as file, _view(file, *part) as content:
            return digest_part(content)


class Hasher:
    """Hashes each file once, in the background."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(2)
        self._files: dict[Path, Future[LocalFile]] = {}
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)

    def start(self, path: Path) -> Future[LocalFile]:
        if path not in self._files:
            self._files[path] = self._pool.submit(self._hash, path)
        return self._files[path]

    def start_on_newest_versions(self, repository: Path) -> None:
        """A guess at what will be published, made before any config is read."""
        with suppress(OSError):
            for model in filter(is_dir, repository.glob("[!.]*")):
                versions = [entry for entry in model.iterdir() if entry.name.isdecimal() and is_dir(entry)]
                for folder in sorted(versions, key=lambda entry: int(entry.name))[-1:]:
                    for path in filter(is_file, folder.glob("[!.]*")):
                        self.start(path)

    def _hash(self, path: Path) -> LocalFile:
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            hasher = blake3(max_threads=blake3.AUTO if status.st_size > _WINDOW else 1)
            for offset in range(0, status.st_size, _WINDOW):
                if self._closed.is_set():
                    raise InterruptedError
                with _view(file, offset, min(_WINDOW, status.st_size - offset)) as window:
                    hasher.update(window)
        return LocalFile(path, status.st_size, hasher.hexdigest(), status.st_mtime_ns)


@contextmanager
def _view(file: BinaryIO, offset: int, length: int) -> Iterator[Any]:
    """The bytes, without a copy where the file system can map them."""
    try:
        mapped = mmap.mmap(file.fileno(), length, offset=offset, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        file.seek(offset)
        yield file.read(length)
    else:
        with mapped:
            yield mapped
