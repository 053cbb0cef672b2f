"""Resolve a URL argument, which may be the name of a target, and the credentials that go with it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.connection import Connection, http_url
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.roll import tir
from tritonpack.errors import TritonpackError, UsageError, suggest
from tritonpack.files import read_text
from tritonpack.paths import is_file
from tritonpack.project.file import PROJECT_FILE, find_target, load_project
from tritonpack.project.targets import Target

TOKEN_VARIABLE = "TRITONPACK_TOKEN"
_MAX_TOKEN_BYTES = 2**16


@dataclass(frozen=True)
class Endpoint:
    http: Sequence[str]
    grpc: Sequence[str]
    connection: Connection
    target: Target | None = None

    def http_clients(self) -> list[HttpClient]:
        return [HttpClient(address, self.connection) for address in self.http]

    def grpc_clients(self) -> list[GrpcClient]:
        """An address with no scheme gets TLS if the HTTP side has it."""
        beside = [*self.http, *(address.rpartition("://")[2] for address in self.grpc)]
        tls = bool(beside) and http_url(beside[0], self.connection).startswith("https:")
        return [GrpcClient(address, self.connection, tls_by_default=tls) for address in self.grpc]

    def clients(self) -> list[Client]:
        """New ones, with connections of their own."""
        return [*self.http_clients(), *self.grpc_clients()]


def resolve_endpoint(
    url: str | None,
    *,
    grpc: str | Sequence[str] = (),
    token: str | None = None,
    token_file: str | Path | None = None,
    headers: Mapping[str, str] = {},
    header_env: Mapping[str, str] = {},
    ca_cert: str | Path | None = None,
    client_cert: str | Path | None = None,
    client_key: str | Path | None = None,
    timeout: float = 60,
    project_dir: str | Path = ".",
) -> Endpoint:
    """Arguments win over the target's keys."""
    target = _named_target(url, project_dir) if url else None
    given = {
        "http": (url,) if url and not target else None,
        "grpc": (grpc,) if isinstance(grpc, str) else tuple(grpc),
        "token_file": token_file and Path(token_file),
        "ca_cert": ca_cert and Path(ca_cert),
        "client_cert": client_cert and Path(client_cert),
        "client_key": client_key and Path(client_key),
    }
    base = target or Target(store=".")
    changes: dict[str, object] = {key: value for key, value in given.items() if value}
    changes |= {"headers": {**base.headers, **headers}, "header_env": {**base.header_env, **header_env}}
    settings = base.model_copy(update=changes)
    if not settings.http and not settings.grpc:
        fix = (
            f'add  http = ["https://..."]  to [targets.{url}]'
            if target
            else "give a URL, a target's name or --grpc"
        )
        raise UsageError("no server is named", fix=fix)
    return Endpoint(settings.http, settings.grpc, connection_to(settings, token, timeout), target)


def connection_to(target: Target, token: str | None = None, timeout: float = 60) -> Connection:
    secret_headers = {
        name: _variable(variable, f'the header "{name}"') for name, variable in target.header_env.items()
    }
    token = re.sub(r"(?i)^bearer\s+", "", (token or _read_token(target)).strip())
    return Connection(
        token=token or None,
        headers=target.headers | secret_headers,
        secrets=tuple(secret_headers.values()),
        ca_cert=target.ca_cert,
        client_cert=target.client_cert,
        client_key=target.client_key,
        timeout=timeout,
    )


def _read_token(target: Target) -> str:
    if not target.token_file:
        if target.token_env:
            return _variable(target.token_env, "token_env")
        return os.environ.get(tir.TOKEN_VARIABLE if target.roll == "tir" else TOKEN_VARIABLE, "")
    try:
        if token := read_text(target.token_file, _MAX_TOKEN_BYTES).strip():
            return token
    except TritonpackError as error:
        raise UsageError(
            f"the token file: {error.problem}", fix="give the path of a file that holds the token"
        ) from None
    raise UsageError("the token file is empty", where=target.token_file, fix="put the token in it")


def _variable(name: str, purpose: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    # A name that does not look like a variable's may be the secret itself, pasted in by mistake.
    shown = f" {name}" if re.fullmatch(r"[A-Z][A-Z0-9_]{0,39}", name) else ""
    raise UsageError(
        f"the environment variable{shown} that {purpose} names is not set", fix="set it to the secret"
    )


def _named_target(url: str, project_dir: str | Path) -> Target | None:
    if found := find_target(url, project_dir):
        return found[1]
    if re.fullmatch(r"[\w-]+", url) and url != "localhost":
        targets = load_project(project_dir).targets if is_file(Path(project_dir) / PROJECT_FILE) else {}
        fix = suggest(url, targets) if targets else "name the project with -C"
        raise UsageError(
            f'there is no target "{url}"', fix=f"for a server, write http://{url}:8000; otherwise {fix}"
        )
    return None
