"""Hand the load's inputs to a server on this machine through system shared memory."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from tritonpack.endpoint.client import Place, Places
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.readiness import keep_trying
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Arrays, to_wire
from tritonpack.progress import Event, Progress, silent

_FOLDER = Path("/dev/shm")
_ALIGNMENT = 64
_DRAIN_SECONDS = 15
_FIX = (
    "run on the server's machine as its user, with the same /dev/shm (--ipc=host for a container), "
    "or leave out --shared-memory"
)


@contextmanager
def shared_inputs(
    client: HttpClient | GrpcClient, model: str, requests: Sequence[Arrays], progress: Progress = silent
) -> Iterator[list[Places]]:
    """Where each request's inputs lie. The file goes once the server has mapped it, so a kill leaves none."""
    try:
        with tempfile.NamedTemporaryFile(prefix="tritonpack-inputs-", dir=_FOLDER) as file:
            region, places = Path(file.name).name, [_append(file, inputs) for inputs in requests]
            _register(client, region, file.tell())
    except OSError as error:
        fix = "make room there, send fewer or smaller samples, or leave out --shared-memory"
        raise TritonpackError(f"cannot share the inputs: {error.strerror}", where=_FOLDER, fix=fix) from error
    try:
        yield places
    finally:
        is_held, deadline = True, time.monotonic() + _DRAIN_SECONDS
        try:
            keep_trying(partial(_drain, client, model, requests[0]), deadline)
            keep_trying(partial(_release, client, region), deadline)
            is_held = False
        except EndpointError as error:
            is_held = error.kind != "refused"  # a server that is gone holds nothing
        finally:
            if is_held:
                fix = f"POST /v2/systemsharedmemory/region/{region}/unregister"
                progress(
                    Event(f"the server still holds the shared inputs; free them with  {fix}", warning=True)
                )


def _append(file: IO[bytes], inputs: Arrays) -> Places:
    places = {}
    for name, array in inputs.items():
        content = to_wire(array)
        places[name] = Place(Path(file.name).name, file.tell(), len(content))
        file.write(content + bytes(-len(content) % _ALIGNMENT))
    file.flush()
    return places


def _register(client: HttpClient | GrpcClient, region: str, size: int) -> None:
    try:
        client.share(region, size)
    except EndpointError as error:
        problem = f"the server cannot use our shared memory: {error.problem}"
        raise client.failure(error.kind, problem, fix=_FIX) from error


def _drain(client: HttpClient | GrpcClient, model: str, inputs: Arrays) -> None:
    """One more request queues behind those that still read the region."""
    try:
        client.infer(model, inputs)
    except EndpointError as error:
        if error.kind == "timeout":
            raise


def _release(client: HttpClient | GrpcClient, region: str) -> None:
    try:
        client.unshare(region)
    except EndpointError as error:
        error.may_pass = "in use" in error.problem
        raise
