"""The ways to write a STORE."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import exists

KEY_SEGMENT = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]+")
"""Triton misreads any other name on a store that is not AWS."""

_FORMS = "write s3://bucket/prefix, s3://host:port/bucket/prefix, mc://alias/bucket/prefix, or a folder"
_WITH_HOST = re.compile(r"(?P<url>https?://[^/]+|[^/]+:\d+)(?:/(?P<key>.*))?")


class Keys(NamedTuple):
    access: str
    secret: str
    token: str | None = None

    def __repr__(self) -> str:
        return "Keys(...)"


@dataclass(frozen=True)
class Address:
    key: str
    """`bucket/prefix`, or a folder's absolute path."""
    is_folder: bool = False
    endpoint_url: str | None = None
    keys: Keys | None = field(default=None, repr=False)
    virtual_hosts: bool = False


def parse_address(text: str | Path, endpoint_url: str | None = None) -> Address:
    """A server named in the address itself wins over `endpoint_url`."""
    scheme, found, rest = str(text).partition("://")
    if not str(text).strip():
        raise UsageError("the store's address is empty", fix=_FORMS)
    if not found:
        if isinstance(text, str):
            _require_meant_as_folder(text)
        try:
            return Address(Path(text).expanduser().resolve().as_posix(), is_folder=True)
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"this names no folder: {error}", where=text, fix=_FORMS) from error
    if scheme not in ("s3", "mc"):
        raise UsageError(f'a store cannot start with "{scheme}://"', fix=_FORMS)
    if re.search(r":.*@", rest):
        raise _secret_in_url()
    if scheme == "mc":
        from tritonpack.store.mc import read_alias

        name, _, key = rest.partition("/")
        alias = read_alias(name)
        return Address(_key(key, text), False, check_endpoint(alias.url), alias.keys, alias.virtual_hosts)
    if host := _WITH_HOST.fullmatch(rest):
        endpoint_url = host["url"] if "://" in host["url"] else f"http://{host['url']}"
        rest = host["key"] or ""
    return Address(_key(rest, text), endpoint_url=check_endpoint(endpoint_url) if endpoint_url else None)


def _require_meant_as_folder(text: str) -> None:
    """A bucket's address taken for a new folder would be published to, and no server would see it."""
    first, slash, rest = text.partition("/")
    if not (first and slash) or exists(Path(first)):
        return
    if first in ("s3:", "mc:"):
        raise UsageError(f'a slash is missing after "{first}/"', fix=_FORMS)
    from tritonpack.store.mc import read_alias

    try:
        read_alias(first)
    except (TritonpackError, OSError):
        return
    fix = f"write mc://{first}/{rest} for the bucket, or ./{text} for a new folder"
    raise UsageError(f'"{first}" is an alias of mc, not a folder', where=text, fix=fix)


def check_endpoint(url: str) -> str:
    """The URL with its port, which Triton insists on."""
    if "@" in url:
        raise _secret_in_url()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and not parts.path.strip("/"):
            default = "" if parts.port else {"http": ":80", "https": ":443"}[parts.scheme]
            return f"{parts.scheme}://{parts.netloc}{default}"
    except ValueError:
        pass
    problem = f'the endpoint "{url.partition("?")[0]}" is not the URL of a server'
    raise UsageError(problem, fix="write it as https://host or http://host:port, with no bucket or path")


def _key(path: str, where: object) -> str:
    segments = [segment for segment in path.split("/") if segment]
    if not segments:
        raise UsageError("this address names no bucket", where=where, fix=_FORMS)
    return "/".join(segments)


def _secret_in_url() -> UsageError:
    fix = "take it out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or use an mc alias"
    return UsageError("the store's address holds a user name or password", fix=fix)
