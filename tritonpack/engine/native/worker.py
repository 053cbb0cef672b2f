"""The child process: it answers one call at a time until its input closes."""

import os
import pickle
import queue
import sys
import threading
from pathlib import Path
from typing import Any, BinaryIO

from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.native.api import LOG
from tritonpack.engine.native.builder import build_plan
from tritonpack.engine.native.runner import Engine, Runner, load_plugins
from tritonpack.engine.request import PlanRequest
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Arrays
from tritonpack.model.signature import Signature
from tritonpack.progress import Progress


class Calls:
    """What `engine.child` may ask for."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._engine: Engine
        self._runner: Runner | None = None
        LOG.verbose = True

    def load_plugins(self, libraries: tuple[Path, ...]) -> None:
        load_plugins(libraries)

    def build(self, request: PlanRequest) -> Signature:
        return build_plan(request, self._progress)

    def load(self, plan: Path) -> None:
        self._runner = None
        self._engine = Engine(plan)

    def facts(self) -> EngineFacts:
        return self._engine.facts(self._runner.buffer_bytes if self._runner else 0)

    def run(self, inputs: Arrays) -> Arrays:
        self._runner = self._runner or Runner(self._engine)
        return self._runner.run({name: [array] for name, array in inputs.items()})


def _read_calls(calls: queue.Queue[Any]) -> None:
    """Runs beside a build, so that the child ends as soon as its parent does."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve(replies: BinaryIO) -> None:
    def send(message: object) -> None:
        replies.write(pickle.dumps(message))
        replies.flush()

    pending: queue.Queue[Any] = queue.Queue()
    threading.Thread(target=_read_calls, args=[pending], daemon=True).start()
    calls = Calls(send)
    while True:
        name, arguments = pending.get()
        try:
            send(getattr(calls, name)(*arguments))
        except (TritonpackError, OSError) as error:
            send(error)


if __name__ == "__main__":
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever TensorRT prints belongs in the log
    _serve(channel)
