"""Files that get saved under a model's name by mistake."""

from pathlib import Path

from tritonpack.errors import TritonpackError

_DOWNLOAD_AGAIN = "download the raw file, not the page that shows it"
_TEXTS = [
    (b"version https://git-lfs", "a Git LFS pointer", "run  git lfs install && git lfs pull"),
    (b"<!doctype html", "an HTML page", _DOWNLOAD_AGAIN),
    (b"<html", "an HTML page", _DOWNLOAD_AGAIN),
    (b"<?xml", "an XML document, probably a server's error reply", "check the address and download it again"),
]
_BINARIES = [
    (
        b"PK\x03\x04",
        "a zip archive or a PyTorch checkpoint",
        "unpack it, or export it with torch.onnx.export",
    ),
    (b"\x1f\x8b\x08", "a gzip archive", "unpack it"),
    (b"\x89HDF", "an HDF5 (Keras) file", "export it to ONNX"),
]


def refuse_impostor(path: Path, *, text_only: bool = False) -> None:
    """Raise if the file is empty or is recognisably not a model. Raw weights can start with any bytes."""
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise TritonpackError("this file is empty", where=path, fix="export or download it again")
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    found = [(what, fix) for start, what, fix in _TEXTS if text.startswith(start)]
    found += [(what, fix) for start, what, fix in _BINARIES if head.startswith(start) and not text_only]
    for what, fix in found:
        raise TritonpackError(f"this file is {what}, not a model", where=path, fix=fix)
