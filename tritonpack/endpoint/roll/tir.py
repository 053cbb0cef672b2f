"""Restart an E2E Networks TIR endpoint through its REST API."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3

from tritonpack.endpoint.client import MAX_REPLY_BYTES
from tritonpack.endpoint.connection import redact
from tritonpack.endpoint.roll.way import Order, Way
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.web import pool_for, trusting

TOKEN_VARIABLE = "E2E_TIR_ACCESS_TOKEN"
_REQUIRED = ("E2E_TIR_API_KEY", TOKEN_VARIABLE, "E2E_TIR_PROJECT_ID")
_DEFAULT_HOST = "https://api.e2enetworks.com/myaccount/"
_SECONDS_TO_LEAVE_RUNNING = 20
"""Nothing says that a restart ever shows in the status, so it is awaited only this long."""


class _TransientError(TritonpackError):
    pass


class Tir(Way):
    restarts = True

    def __init__(self, endpoint_id: int) -> None:
        settings = {name: value.strip() for name, value in os.environ.items() if name.startswith("E2E_TIR_")}
        if missing := [name for name in _REQUIRED if not settings.get(name)]:
            raise UsageError(f'roll = "tir" needs {", ".join(missing)}', fix="set them as for the TIR SDK")
        key, self._token, project = (settings[name] for name in _REQUIRED)
        query = {"apikey": key, "location": settings.get("E2E_TIR_LOCATION") or "Delhi"}
        base = f"{(settings.get('E2E_TIR_API_HOST') or _DEFAULT_HOST).rstrip('/')}/api/v1/gpu"
        if team := settings.get("E2E_TIR_TEAM_ID"):
            base += f"/teams/{team}/projects/{project}"
        else:
            query["project_id"] = project
        self._where = f"{base}/serving/inference/{endpoint_id}/"
        self._url = f"{self._where}?{urlencode(query)}"
        self._secrets = [key, self._token]
        if not self._token.isprintable():
            raise UsageError(f"{TOKEN_VARIABLE} holds a line break", fix="copy it again")

    def prepare(self) -> None:
        if self._status() in ("stopped", "terminating"):
            fix = "start it in the portal; tritonpack does not, since a start is billed and can be refused"
            raise TritonpackError("the TIR endpoint is stopped", where=self._where, fix=fix)

    def restart(self, order: Order) -> None:
        if self._await(lambda status: status in ("running", "idle"), order.deadline) == "idle":
            return  # it has no worker, and the one that the next request starts fetches the files anew
        self._call("PUT", {"action": "restart"})
        patience = min(_SECONDS_TO_LEAVE_RUNNING, (order.deadline - time.monotonic()) / 4)
        self._await(lambda status: status != "running", time.monotonic() + patience)
        if (status := self._await(lambda status: status in ("running", "idle"), order.deadline)) not in (
            "running",
            "idle",
        ):
            problem = f'the TIR endpoint is still "{status}" after the target\'s timeout'
            raise TritonpackError(problem, where=self._where, fix="read its logs in the portal")

    def _await(self, is_reached: Callable[[str], bool], deadline: float) -> str:
        """The last status seen. One with an unknown name counts as still pending."""
        status, pause = "unreachable", 0.2
        while True:
            with suppress(_TransientError):
                if is_reached(status := self._status()):
                    return status
            if time.monotonic() + pause > deadline:
                return status
            time.sleep(pause)
            pause = min(pause * 1.5, 5)

    def _status(self) -> str:
        data = self._call("GET")
        return str(data.get("status") if isinstance(data, dict) else None).lower()

    def _call(self, method: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            with pool_for(self._url, trusting()) as pool:
                reply = pool.request(
                    method,
                    self._url,
                    json=body,
                    headers=headers,
                    timeout=30,
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
                content = reply.read(MAX_REPLY_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise self._failure(_TransientError, f"cannot be reached: {error}") from None
        if len(content) == MAX_REPLY_BYTES:
            raise self._failure(TritonpackError, f"sent more than the limit of {MAX_REPLY_BYTES:,} bytes")
        fields: dict[str, Any] = {"errors": "its reply is not JSON"}
        with suppress(ValueError, TypeError, RecursionError):
            fields = dict(json.loads(content))
        if 200 <= reply.status < 300 and "data" in fields:
            return fields["data"]
        kind = _TransientError if reply.status >= 500 or reply.status == 429 else TritonpackError
        raise self._failure(kind, f"answered {reply.status}: {fields.get('errors') or fields.get('message')}")

    def _failure(self, kind: type[TritonpackError], what: str) -> TritonpackError:
        fix = "check tir.endpoint_id and the E2E_TIR_* variables; a token and its key expire after a year"
        return kind(redact(f"TIR's API {what}"[:2000], self._secrets), where=self._where, fix=fix)
