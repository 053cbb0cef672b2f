"""A store: the folder that Triton reads, and the records kept out of its sight."""

import re
import uuid
from contextlib import suppress
from pathlib import Path

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import is_dir, is_file
from tritonpack.progress import Event, Progress, silent
from tritonpack.store.address import KEY_SEGMENT, Address, parse_address
from tritonpack.store.backend import Backend, Fetched, Info
from tritonpack.store.folder import FolderBackend
from tritonpack.store.ledger import PLACEHOLDER, Changes, Head, Marker

MARKER = ".tritonpack.json"
HEAD = "head.json"
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Store:
    def __init__(self, backend: Backend, root: str, state: str | None = None) -> None:
        self.backend, self.root = backend, root
        self._state = state
        self._marker: Marker | None = None
        self._is_placed = False
        self._read_marker()

    def __str__(self) -> str:
        return self.backend.describe(self.root)

    @property
    def triton_address(self) -> str:
        """The value for Triton's `--model-repository`."""
        return self.backend.triton_address(self.root)

    def triton_environment(self) -> dict[str, str]:
        """The variables that let a Triton read this store. They hold secrets."""
        return self.backend.triton_environment()

    @property
    def is_absent(self) -> bool:
        """A missing folder, or a prefix that holds nothing. Triton starts on neither."""
        if isinstance(self.backend, FolderBackend):
            return not is_dir(Path(self.root))
        return "/" in self.root and not self._marker and not self.backend.scan(f"{self.root}/")

    def write_placeholder(self) -> None:
        """Let Triton start before the first release. Unlike the marker, this leaves `--state` open."""
        self.require_own_place()
        self.backend.write(f"{self.root}/{PLACEHOLDER}", b"Triton does not start on an empty prefix.\n")

    def no_release(self) -> TritonpackError:
        return TritonpackError(
            "this store has no release", where=self, fix="deploy or publish one first, or check the address"
        )

    @property
    def records_at_root(self) -> bool:
        """Whether the records are flat files beside the models, for want of a folder above them."""
        return self._state is None and "/" not in self.root

    @property
    def _records(self) -> str:
        parent, _, name = self.root.rpartition("/")
        return self._state or f"{parent}/.tritonpack/{name}"

    def key(self, model: str, path: str) -> str:
        return f"{self.root}/{model}/{path}"

    def record_key(self, name: str) -> str:
        if self.records_at_root:
            return f"{self.root}/.tritonpack.{name.replace('/', '.')}"
        return f"{self._records}/{name}"

    def blob_key(self, digest: str) -> str:
        return self.record_key(f"blobs/{digest}")

    def blobs(self) -> dict[str, Info]:
        """The files in the history, by digest."""
        found = self.backend.scan(self.blob_key(""))
        return {name: info for name, info in found.items() if _DIGEST.fullmatch(name)}

    def history_size(self) -> int:
        return sum(info.size for info in self.blobs().values())

    def read_head(self) -> tuple[Head, str | None]:
        """The head and its tag."""
        key = self.record_key(HEAD)
        if not (found := self.backend.fetch(key)):
            return Head(store=self.root), None
        head = Head.parse(found.content, self.backend.describe(key))
        if self._state and head.store != self.root:
            self._require_moved_from(head.store)
        return head, found.tag

    def _require_moved_from(self, root: str) -> None:
        """A store may move and keep its records. A copy may not: the two would overwrite each other's."""
        other = self.backend.describe(root)
        if not self._marker:
            problem, where = f"these are the records of another store, {other}", self.record_key(HEAD)
            raise UsageError(
                problem, where=self.backend.describe(where), fix="give each store its own --state"
            )
        if not (theirs := self._marker_at(root)) or Marker.parse(theirs.content, other).state != self._state:
            return
        ours = self._marker_at(self.root)
        is_mounted_twice = isinstance(self.backend, FolderBackend) and ours and ours.tag == theirs.tag
        if not is_mounted_twice:
            fix = f"delete {MARKER} here to start a history of its own, or there if the store has moved"
            raise UsageError(
                f"this is a copy of {other}, and both name the same records", where=self, fix=fix
            )

    def _marker_at(self, root: str) -> Fetched | None:
        """None too where these keys may not look."""
        with suppress(TritonpackError, OSError):
            return self.backend.fetch(f"{root}/{MARKER}")
        return None

    def require_own_place(self) -> None:
        """Before a store's first write. Triton takes every folder for a model, so stores cannot nest."""
        if self._is_placed or self._marker:
            return
        places = [key.split("/") for key in (self.root, self._state) if key]
        above = {"/".join(path[:depth]) for path in places for depth in range(1, len(path))}
        for root in filter(self._marker_at, sorted(above)):
            other = self.backend.describe(root)
            raise UsageError(
                f"this would write inside the store {other}, and stop its Triton from starting",
                where=self,
                fix=f"name {other} itself, or a place beside it; if it is no store, delete its {MARKER}",
            )
        for key in self.backend.scan(f"{self.root}/"):
            if key.endswith(f"/{MARKER}"):
                other = self.backend.describe(f"{self.root}/{key.removesuffix(f'/{MARKER}')}")
                problem = f"this holds the store {other}, which Triton would take for a model"
                raise UsageError(problem, where=self, fix=f"name {other} itself, or a place beside it")
        self._is_placed = True

    def write_head(self, head: Head, tag: str | None) -> str:
        if written := self.backend.write_if(self.record_key(HEAD), head.dump(), tag):
            return written.tag
        raise TritonpackError(
            "another publisher changed the records", where=self, fix="run the command again"
        )

    def read_changes(self, release: int) -> Changes:
        key = self._changes_key(release)
        if not (found := self.backend.fetch(key)):
            problem = f"the record of release {release} is missing"
            raise TritonpackError(problem, where=self.backend.describe(key), fix="restore it from a copy")
        return Changes.parse(found.content, self.backend.describe(key))

    def write_changes(self, release: int, changes: Changes) -> None:
        self.backend.write(self._changes_key(release), changes.dump())

    def _changes_key(self, release: int) -> str:
        return self.record_key(f"releases/{release:06}.json")

    def prepare_for_writing(self, progress: Progress = silent) -> None:
        """The first time, find out what the store can do and remember it with the place of the records."""
        if not self._marker:
            self.require_own_place()
            abilities = self.backend.probe(self.record_key(f"probe.{uuid.uuid4().hex}"))
            self.backend.abilities = abilities
            marker = Marker(state=self._state, abilities=abilities)
            if self.backend.write_if(f"{self.root}/{MARKER}", marker.dump(), None):
                self._marker = marker
            else:
                self._read_marker()
        if self.backend.abilities.conditional_writes == "none":
            message = f"{self} has no conditional writes, so the lock is not certain: publish one at a time"
            progress(Event(message, warning=True))

    def _read_marker(self) -> None:
        key = f"{self.root}/{MARKER}"
        if found := self.backend.fetch(key):
            self._marker = Marker.parse(found.content, self.backend.describe(key))
            asked, self._state = self._state, self._marker.state
            if asked not in (None, self._records):
                records = self.backend.describe(self.record_key(""))
                fix = "leave --state out: the store remembers it"
                raise UsageError(f"this store keeps its records at {records}", where=self, fix=fix)
            self.backend.abilities = self._marker.abilities
        if isinstance(self.backend, FolderBackend):
            self.backend.roots = [Path(self.root), Path(self._records)]


def open_store(
    location: str | Path,
    *,
    endpoint_url: str | None = None,
    state: str | Path | None = None,
    ca_cert: str | Path | None = None,
) -> Store:
    """Reads one small object, so a wrong address or key is named here. Writes nothing."""
    address = parse_address(location, endpoint_url)
    if address.is_folder and is_file(Path(address.key)):
        raise UsageError("this is a file, not a store", where=address.key, fix="name a folder")
    if not address.is_folder and not all(map(KEY_SEGMENT.fullmatch, address.key.split("/"))):
        fix = "use only letters, digits, '.', '_' and '-' in the bucket and the prefix"
        raise UsageError("Triton cannot read a repository with this name", where=location, fix=fix)
    records = _state_key(address, parse_address(state, address.endpoint_url)) if state else None
    return Store(connect(address, ca_cert), address.key, records)


def connect(address: Address, ca_cert: str | Path | None = None) -> Backend:
    if address.is_folder:
        return FolderBackend()
    from tritonpack.store.s3 import S3Backend

    return S3Backend(address, Path(ca_cert) if ca_cert else None)


def _state_key(store: Address, state: Address) -> str:
    if (state.is_folder, state.endpoint_url) != (store.is_folder, store.endpoint_url):
        fix = "name a bucket on the same server, or a folder for a folder"
        raise UsageError("--state is not on the same server as the store", fix=fix)
    inner, outer = sorted([f"{state.key}/", f"{store.key}/"], key=len, reverse=True)
    if inner.startswith(outer):
        problem = "--state overlaps the store, and Triton would take the records for a model"
        raise UsageError(problem, where=state.key, fix="name a prefix beside the store, or another bucket")
    return state.key
