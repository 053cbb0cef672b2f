"""Download a file from the web or from S3, and again only when it changes."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tritonpack.errors import TritonpackError
from tritonpack.files import file_lock, replacing
from tritonpack.paths import is_file
from tritonpack.progress import Event, Progress
from tritonpack.repository.digests import remembered_digest
from tritonpack.workflows.build.locations import public_address


def download(location: str, path: Path, progress: Progress) -> None:
    """Notes the file's digest and the server's tag, to ask next time whether both still hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    note = path.with_name(f".{path.name}.tag")
    with file_lock(path):
        digest, _, noted_tag = (note.read_text("latin-1") if is_file(note) else "").partition(" ")
        known = noted_tag if is_file(path) and digest == remembered_digest(path) else None
        tag, size, blocks = (_from_web if location.startswith("http") else _from_s3)(location, known)
        if tag and tag == known:
            return
        with replacing(path) as part, part.open("wb") as file:
            for block in blocks:
                file.write(block)
                progress(Event(f"downloading {path.name}", file.tell(), max(size, file.tell())))
        with replacing(note) as part:
            part.write_text(f"{remembered_digest(path)} {tag}", "latin-1", "replace")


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

    from tritonpack.web import pool_for, trusting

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
        5,
        read=1,
        backoff_factor=0.5,
        status_forcelist=[429, 500, 502, 503, 504],
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    try:
        response = pool_for(location, trusting()).request(
            "GET", location, headers=headers, preload_content=False, retries=retries, timeout=60
        )
    except urllib3.exceptions.HTTPError as error:  # its own words hold the link's signature
        raise failure(getattr(error, "reason", "the address is not valid")) from None
    hops = [hop.redirect_location or "" for hop in response.retries.history] if response.retries else []
    if location.startswith("https:") and any(hop.lower().startswith("http:") for hop in hops):
        raise failure("the server sent the request on to plain HTTP")
    if response.status not in (200, 304):
        raise failure(f"HTTP {response.status} {response.reason}")
    tag = known if response.status == 304 else response.headers.get("ETag")
    return tag or "", response.length_remaining or 0, blocks()
