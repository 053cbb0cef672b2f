"""The files of a local repository and their digests. This module is light, so hashing can start early."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blake3 import blake3

from tritonpack.errors import TritonpackError
from tritonpack.store.parallel import each
from tritonpack.store.parts import digest_part, part_ranges

_BLOCK = 2**19
"""Small enough to stay in the processor's cache between reading and hashing."""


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
        return tuple(each(lambda part: digest_part(self.read(*part)), ranges, 4)) if len(ranges) > 1 else ()


class Hasher:
    """Hashes each file once, in the background."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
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
            for model in filter(Path.is_dir, repository.glob("[!.]*")):
                versions = [entry for entry in model.iterdir() if entry.name.isdecimal() and entry.is_dir()]
                for folder in sorted(versions, key=lambda entry: int(entry.name))[-1:]:
                    for path in filter(Path.is_file, folder.glob("[!.]*")):
                        self.start(path)

    def _hash(self, path: Path) -> LocalFile:
        hasher = blake3()
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            for block in _blocks(file.fileno(), status.st_size):
                if self._closed.is_set():
                    raise InterruptedError
                hasher.update(block)
        return LocalFile(path, status.st_size, hasher.hexdigest(), status.st_mtime_ns)


def _blocks(descriptor: int, size: int) -> Iterator[bytes]:
    return (os.read(descriptor, min(_BLOCK, size - offset)) for offset in range(0, size, _BLOCK))
