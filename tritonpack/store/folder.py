"""A folder as a store."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tritonpack.files import MAX_RECORD_BYTES, digest_bytes, require_within, writing
from tritonpack.paths import is_dir
from tritonpack.store.backend import Backend, Fetched, Info, Transfer, Upload
from tritonpack.store.parts import part_ranges

_DRAFT = ".tritonpack.draft."


class FolderBackend(Backend):
    def __init__(self, *roots: str) -> None:
        self.roots = [Path(root) for root in roots]
        """Files are drafted at the top of their root: on the same file system, and ignored by Triton."""

    def describe(self, key: str) -> str:
        return key

    def triton_address(self, key: str) -> str:
        return key

    def shares_server(self, other: Backend) -> bool:
        return isinstance(other, FolderBackend)

    def now(self, key: str) -> float:
        return time.time()

    def scan(self, prefix: str) -> dict[str, Info]:
        found = {}
        for folder, folders, files in os.walk(
            prefix.rpartition("/")[0], onerror=_raise_unless_gone, followlinks=True
        ):
            for name in files or ([] if folders else [""]):
                key = f"{Path(folder).as_posix()}/{name}"
                if key.startswith(prefix) and key != prefix and (info := self.stat(key)):
                    found[key.removeprefix(prefix)] = info._replace(size=0) if not name else info
        return found

    def stat(self, key: str) -> Info | None:
        try:
            return _info(Path(key).stat())
        except FileNotFoundError:
            return None

    def fetch(self, key: str) -> Fetched | None:
        try:
            with Path(key).open("rb") as file:
                info = _info(os.fstat(file.fileno()))
                require_within(MAX_RECORD_BYTES, info.size, key)
                return Fetched(file.read(), info.tag, time.time() - info.stamp)
        except FileNotFoundError:
            return None

    def read(self, key: str, offset: int, length: int) -> bytes:
        with Path(key).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def write(self, key: str, content: bytes) -> Info:
        draft = self._draft(key, uuid.uuid4().hex)
        try:
            with writing(key):
                draft.write_bytes(content)
            return _move_into_place(draft, key)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise

    def write_if(self, key: str, content: bytes, tag: str | None) -> Info | None:
        from filelock import FileLock

        with FileLock(self._draft(key, "mutex")):
            current = self.stat(key)
            return self.write(key, content) if (current.tag if current else None) == tag else None

    def put(self, key: str, transfer: Transfer) -> Info:
        return self.write(key, transfer.read(0, transfer.size))

    def begin(self, key: str, transfer: Transfer, *, resume: bool = False) -> Upload:
        draft = self._draft(key, digest_bytes(key.encode()))
        draft.write_bytes(b"")
        steps = [partial(_write_part, draft, transfer, *part) for part in part_ranges(transfer.size)]
        return Upload(steps, partial(_move_into_place, draft, key))

    @contextmanager
    def uploading(self, keys: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for key in keys:
                with suppress(OSError):
                    self.abandon(key)
            raise

    def abandon(self, key: str) -> None:
        self._draft(key, digest_bytes(key.encode())).unlink(missing_ok=True)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            path = Path(key)
            if not is_dir(path):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                folder = path if is_dir(path) else path.parent
                while folder != self._root(key):
                    folder.rmdir()
                    folder = folder.parent

    def _root(self, key: str) -> Path:
        return next(root for root in self.roots if Path(key).is_relative_to(root))

    def _draft(self, key: str, name: str) -> Path:
        root = self._root(key)
        root.mkdir(parents=True, exist_ok=True)
        return root / f"{_DRAFT}{name}"


def _raise_unless_gone(error: OSError) -> None:
    """A folder that cannot be read must not pass for an empty one."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _info(status: os.stat_result) -> Info:
    tag = f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"
    return Info(status.st_size, tag, max(status.st_mtime, status.st_ctime))


def _write_part(draft: Path, transfer: Transfer, offset: int, length: int) -> int:
    with writing(draft.parent), draft.open("r+b") as file:
        file.seek(offset)
        return file.write(transfer.read(offset, length))


def _move_into_place(draft: Path, key: str) -> Info:
    with writing(key), draft.open("r+b") as file:
        os.fsync(file.fileno())
    Path(key).parent.mkdir(parents=True, exist_ok=True)
    return _info(draft.replace(key).stat())
