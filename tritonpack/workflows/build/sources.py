"""Bring a model's files to this machine, and hold them to their `sha256`."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import cache_dir, digest_bytes
from tritonpack.paths import exists, is_file
from tritonpack.progress import Event, Progress
from tritonpack.repository.digests import sha256
from tritonpack.workflows.build.downloads import download
from tritonpack.workflows.build.hub import hub_file
from tritonpack.workflows.build.locations import file_name, public_address, sibling

if TYPE_CHECKING:
    from tritonpack.model.onnx_file import OnnxFile

_FORMS = "give a path, or an address that starts with s3://, https:// or hf://owner/name/"


def fetch(
    location: str, progress: Progress, *, expected_sha256: str | None = None, beside: Path | None = None
) -> Path:
    """The local path of a file or folder. A download goes to `beside`, if that is given."""
    scheme = location.partition("://")[0] if "://" in location else ""
    expected = expected_sha256.lower() if expected_sha256 else None
    if not scheme:
        path = Path(location)
    elif scheme == "hf":
        path = hub_file(location)
    elif scheme in ("s3", "mc", "https") or (scheme == "http" and expected):
        identity = f"{public_address(location)} {expected or urlsplit(location).query}"
        folder = cache_dir("sources") / digest_bytes(identity.encode())[:32]
        path = beside or folder / (Path(file_name(location)).name or "model")
        if not (expected and is_file(path) and expected in (sha256(path), _whole_sha256(path))):
            download(location, path, progress)
    else:
        fix = (
            "use https://; http:// is only for a single file with its `sha256`"
            if scheme == "http"
            else _FORMS
        )
        raise UsageError(f'a source cannot start with "{scheme}://"', where=public_address(location), fix=fix)
    if not exists(path):
        raise UsageError("there is no such file or folder", where=path, fix=_FORMS)
    if expected:
        _require_digest(location, path, expected, progress)
    return path


def fetch_onnx(
    location: str, path: Path, progress: Progress, expected_sha256: str | None = None
) -> "OnnxFile":
    """Open the ONNX file that was fetched to `path`, and fetch its external weights too."""
    from tritonpack.model.onnx_file import read_onnx

    model = read_onnx(path)
    is_pinned = bool(expected_sha256) and _whole_sha256(path) == (expected_sha256 or "").lower()
    for weights in model.external_files if "://" in location and not is_pinned else ():
        fetch(sibling(location, weights), progress, beside=path.parent / weights)
    model.require_external_files()
    for weights in model.external_files:
        _require_no_link_out(path, weights)
    if expected_sha256 and model.external_files and not is_pinned:
        remedy = f'to pin them too, write  sha256 = "{_whole_sha256(path)}"'
        progress(Event(f"{path.name}: its `sha256` leaves out the external weights; {remedy}", warning=True))
    return model


def _weights_of(path: Path) -> list[str]:
    """Empty for any file that is not ONNX."""
    from tritonpack.model.onnx_file import read_onnx

    with suppress(TritonpackError):
        return read_onnx(path).external_files
    return []


def _whole_sha256(path: Path) -> str | None:
    """Over the digests of an ONNX file and of its external weights, a line each. None without all of those."""
    weights = [path.parent / name for name in _weights_of(path)]
    if not weights or not all(map(is_file, weights)):
        return None
    return hashlib.sha256("".join(f"{sha256(file)}\n" for file in (path, *weights)).encode()).hexdigest()


def _require_digest(location: str, path: Path, expected: str, progress: Progress) -> None:
    found = sha256(path) if is_file(path) else "that of a folder"
    if found == expected or _whole_sha256(path) == expected:
        return
    if _weights_of(path) and not location.startswith("http://"):
        fetch_onnx(location, path, progress)
        if (whole := _whole_sha256(path)) == expected:
            return
        found += f", or with its external weights {whole}"
    fix = "find out why the file changed; if that is as it should be, update `sha256`"
    raise TritonpackError(f"its SHA-256 is {found}, not {expected}", where=public_address(location), fix=fix)


def _require_no_link_out(model: Path, weights: str) -> None:
    """A link in a model that someone sent could have any file of this machine published."""
    target = (model.parent / weights).resolve()
    if target.is_relative_to(model.parent.resolve()) or target.parent == model.resolve().parent:
        return
    from huggingface_hub import constants

    if not all(
        one.is_relative_to(Path(constants.HF_HUB_CACHE).resolve()) for one in (target, model.resolve())
    ):
        problem = f'the weights file "{weights}" is a link that leads outside the model\'s folder'
        raise TritonpackError(problem, where=model, fix="put the file itself beside the ONNX file")
