"""Bring a model's files to this machine. Downloads are cached, and fetched again only when they change."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import cache_dir, digest_bytes, file_lock
from tritonpack.progress import Event, Progress

if TYPE_CHECKING:
    from tritonpack.model.onnx_file import OnnxFile

_FORMS = "give a path, or an address that starts with s3://, https:// or hf://owner/name/"
_HUB_PREFIX = r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?"
_HUB_ADDRESS = re.compile(_HUB_PREFIX + "/(?P<file>.+)")
HUB_MODEL = re.compile(_HUB_PREFIX + "/?")


def public_address(location: str) -> str:
    """Without the password or query that a signed link carries."""
    if "://" not in location:
        return location
    try:
        parts = urlsplit(location)
        _ = parts.scheme.startswith("http") and parts.port
    except ValueError:
        fix = "check its host and port, and percent-encode any password in it"
        raise UsageError("a source's address is not a valid URL", fix=fix) from None
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def file_name(location: str) -> str:
    return unquote(posixpath.basename(public_address(location))) if "://" in location else Path(location).name


def sibling(location: str, name: str) -> str:
    """The address of a file beside this one, such as its external weights."""
    if "://" not in location:
        return str(Path(location).parent / name)
    folder = location.partition("?")[0].rpartition("/")[0]
    return f"{folder}/{quote(name) if location.startswith('http') else name}"


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(
    location: str, progress: Progress, *, expected_sha256: str | None = None, beside: Path | None = None
) -> Path:
    """The local path of a file or folder. A download goes to `beside`, if that is given."""
    scheme = location.partition("://")[0] if "://" in location else ""
    expected = expected_sha256.lower() if expected_sha256 else None
    if not scheme:
        path = Path(location)
    elif scheme == "hf":
        path = _from_hub(location)
    elif scheme in ("s3", "mc", "https") or (scheme == "http" and expected):
        identity = f"{public_address(location)} {expected or urlsplit(location).query}"
        folder = cache_dir("sources") / digest_bytes(identity.encode())[:32]
        path = beside or folder / (Path(file_name(location)).name or "model")
        if not (expected and path.is_file() and sha256(path) == expected):
            _download(location, path, progress)
    else:
        fix = (
            "use https://; http:// is only for a single file with its `sha256`"
            if scheme == "http"
            else _FORMS
        )
        raise UsageError(f'a source cannot start with "{scheme}://"', where=public_address(location), fix=fix)
    if not path.exists():
        raise UsageError("there is no such file or folder", where=path, fix=_FORMS)
    if expected and (found := sha256(path) if path.is_file() else "that of a folder") != expected:
        fix = "find out why the file changed; if that is as it should be, update `sha256`"
        raise TritonpackError(
            f"its SHA-256 is {found}, not {expected}", where=public_address(location), fix=fix
        )
    return path


def fetch_onnx(location: str, path: Path, progress: Progress) -> "OnnxFile":
    """Open the ONNX file that was fetched to `path`, and fetch its external weights too."""
    from tritonpack.model.onnx_file import read_onnx

    model = read_onnx(path)
    for weights in model.external_files if "://" in location else ():
        fetch(sibling(location, weights), progress, beside=path.parent / weights)
    model.require_external_files()
    return model


def hub_snapshot(repo: str, revision: str | None, wanted: Sequence[str], left_out: Sequence[str]) -> Path:
    """The hub's own folder for this commit, with at least the files that match `wanted`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Quiet(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    with _using_hub(f"hf://{repo}", "model"):
        return Path(
            snapshot_download(
                repo,
                revision=revision,
                allow_patterns=list(wanted),
                ignore_patterns=list(left_out),
                tqdm_class=Quiet,
            )
        )


def _from_hub(location: str) -> Path:
    from huggingface_hub import hf_hub_download

    if not (address := _HUB_ADDRESS.fullmatch(location)):
        fix = "write hf://owner/name/path/to/file, or hf://owner/name@revision/path/to/file"
        fix += '; a whole language model needs  backend = "tensorrt-llm"'
        raise UsageError("this address names no file", where=location, fix=fix)
    with _using_hub(location, "file"):
        return Path(hf_hub_download(address["repo"], address["file"], revision=address["revision"]))


@contextmanager
def _using_hub(location: str, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors come from several libraries
        reason = next((line for line in str(error).splitlines() if line), type(error).__name__)
        fix = "check the name and the path; a private model needs HF_TOKEN"
        raise TritonpackError(f"cannot download this {what}: {reason}", where=location, fix=fix) from error


def _download(location: str, path: Path, progress: Progress) -> None:
    """Keeps the server's tag beside the file, to ask next time whether it still holds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tag_file, part = path.with_name(f".{path.name}.tag"), path.with_name(f".{path.name}.part")
    with file_lock(path):
        known = tag_file.read_text() if tag_file.is_file() and path.is_file() else None
        tag, size, blocks = (_from_web if location.startswith("http") else _from_s3)(location, known)
        if tag and tag == known:
            return
        tag_file.unlink(missing_ok=True)
        with part.open("wb") as file:
            for block in blocks:
                file.write(block)
                progress(Event(f"downloading {path.name}", file.tell(), max(size, file.tell())))
        part.replace(path)
        tag_file.write_text(tag)


def _from_s3(location: str, _: str | None) -> tuple[str, int, Iterable[bytes]]:
    from tritonpack.store.address import parse_address
    from tritonpack.store.store import connect

    address = parse_address(location)
    backend = connect(address)
    if not (found := backend.stat(address.key)):
        raise TritonpackError("there is no such object", where=location, fix="check the bucket and the key")
    return found.tag, found.size, backend.read_parts(address.key, found.size)


def _from_web(location: str, known: str | None) -> tuple[str, int, Iterable[bytes]]:
    import urllib3

    from tritonpack.web import pool_for

    def failure(reason: object) -> TritonpackError:
        fix = "check the address, and that this machine may reach it"
        return TritonpackError(
            f"cannot download this file: {reason}", where=public_address(location), fix=fix
        )

    def blocks() -> Iterable[bytes]:
        try:
            yield from response.stream(2**22)
        except urllib3.exceptions.HTTPError as error:
            raise failure("the connection broke off") from error

    headers = urllib3.make_headers(basic_auth=unquote(urlsplit(location).netloc.rpartition("@")[0]) or None)
    headers |= {"If-None-Match": known} if known else {}
    retries = urllib3.Retry(
        5, backoff_factor=0.2, status_forcelist=[500, 502, 503, 504], raise_on_status=False
    )
    try:
        response = pool_for(location).request(
            "GET", location, headers=headers, preload_content=False, retries=retries, timeout=60
        )
    except urllib3.exceptions.HTTPError as error:  # its own words hold the link's signature
        raise failure(getattr(error, "reason", "the address is not valid")) from None
    if response.status not in (200, 304):
        raise failure(f"HTTP {response.status} {response.reason}")
    tag = known if response.status == 304 else response.headers.get("ETag")
    return tag or "", response.length_remaining or 0, blocks()
