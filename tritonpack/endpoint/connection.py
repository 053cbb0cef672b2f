"""How to reach a server: its address, credentials and certificates."""

import ipaddress
import re
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from tritonpack.errors import UsageError

_SECRET_NAME = re.compile(r"auth|token|key|secret|cookie|password|credential", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_HEADER_VALUE = re.compile(r"[\x20-\x7e]*")
_TELLING_LENGTH = 8


@dataclass(frozen=True)
class Connection:
    token: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Sent as HTTP headers and as gRPC metadata."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Header values to keep out of all output, beside those whose names give them away."""
    ca_cert: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    timeout: float = 60

    def __post_init__(self) -> None:
        for name, value in self.all_headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise UsageError(
                    "a header's name holds a character that names cannot", fix="write NAME=VALUE"
                )
            if not _HEADER_VALUE.fullmatch(value):
                what = "the token" if name == "authorization" else f'the header "{name}"'
                raise UsageError(
                    f"{what} holds a line break or a character outside ASCII", fix="copy it again"
                )
        if self.client_key and not self.client_cert:
            raise UsageError("a client key was given with no certificate", fix="add --client-cert")
        if self.ca_cert or self.client_cert:
            _ = self.tls

    @cached_property
    def all_headers(self) -> dict[str, str]:
        """In lower case, as gRPC demands."""
        bearer = {"authorization": f"Bearer {self.token}"} if self.token else {}
        return bearer | {name.lower(): value for name, value in self.headers.items()}

    @cached_property
    def tls(self) -> ssl.SSLContext:
        from tritonpack.web import trusting  # urllib3 is slow to import

        reading = self.ca_cert
        try:
            context = trusting(self.ca_cert)
            if reading := self.client_cert:
                context.load_cert_chain(reading, self.client_key, password="")
        except OSError as error:
            fix = "give PEM files, with a key that matches its certificate and has no password"
            raise UsageError(f"cannot use this certificate: {error}", where=reading, fix=fix) from error
        return context

    def redact(self, text: str) -> str:
        return redact(text, [self.token or "", *self.secrets, *secrets_in(self.headers)])


def secrets_in(values: Mapping[str, str]) -> list[str]:
    """The headers or variables whose names suggest a secret. A value as short as `1` or `true` is none."""
    return [
        value for name, value in values.items() if _SECRET_NAME.search(name) and len(value) > len("false")
    ]


def redact(text: str, secrets: Iterable[str]) -> str:
    """Also hides a secret that a server cut short, wrapped or escaped in places."""
    hidden = [False] * len(text)
    for secret in filter(None, secrets):
        length = min(len(secret), _TELLING_LENGTH)
        pieces = {secret[start : start + length] for start in range(len(secret) - length + 1)}
        for start in range(len(text)):
            if text[start : start + length] in pieces:
                hidden[start : start + length] = [True] * length
    marked = "".join("\0" if hide else character for character, hide in zip(text, hidden, strict=True))
    return re.sub("\0+", "***", marked)


def http_url(address: str, connection: Connection) -> str:
    """With a scheme and no last slash. A bare address gets TLS if credentials would leave this machine."""
    parts = _split(address, ("http", "https"))
    carries_secrets = bool(connection.all_headers) and not _is_loopback(parts.hostname or "")
    secure = parts.port in (None, 443) or carries_secrets or connection.ca_cert or connection.client_cert
    path = re.sub(r"/v2$", "", parts.path.rstrip("/"))
    return f"{parts.scheme or ('https' if secure else 'http')}://{parts.netloc}{path}"


def grpc_address(address: str, *, tls_by_default: bool) -> tuple[str, bool]:
    """`host:port`, and whether to use TLS."""
    parts = _split(address, ("http", "https", "grpc", "grpcs"))
    if parts.path.strip("/"):
        problem = f'the gRPC address "{address}" has a path, which gRPC cannot carry'
        raise UsageError(problem, fix="write host:port; a gateway can route by metadata, set with --header")
    tls = parts.scheme.endswith("s") if parts.scheme else tls_by_default
    return parts.netloc if parts.port else f"{parts.netloc}:{443 if tls else 80}", tls


def _split(address: str, schemes: tuple[str, ...]) -> SplitResult:
    address = address.strip()
    if "@" in address or "?" in address:
        fix = "take it out, and give credentials in TRITONPACK_TOKEN or with --header-env"
        raise UsageError("the server's address holds a user name, a password or a query", fix=fix)
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port != 0 and parts.scheme in ("", *schemes) and " " not in address:
            return parts
    raise UsageError(
        f'"{address}" is not the address of a server', fix=f"write it as {schemes[1]}://host:port"
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
