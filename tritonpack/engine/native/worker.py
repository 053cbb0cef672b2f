"""The child process: it answers one call at a time until its input closes."""

import os
import pickle
import queue
import sys
import threading
from pathlib import Path
from typing import Any, BinaryIO

from tritonpack.engine.facts import EngineFacts, Timing
from tritonpack.engine.native.api import LOG
from tritonpack.engine.native.builder import build_plan
from tritonpack.engine.native.engine import Engine, load_plugins
from tritonpack.engine.native.runner import Runner, Shapes
from tritonpack.engine.native.timing import time_engine, time_layers
from tritonpack.engine.request import PlanRequest, Repeats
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

    def load(self, plan: Path, graphs: list[Shapes], allow_host_code: bool) -> None:
        self._runner = None
        self._engine, self._graphs = Engine(plan, allow_host_code=allow_host_code), graphs

    def facts(self) -> EngineFacts:
        self._engine.keep_kernels()
        return self._engine.facts(self._runner.buffer_bytes if self._runner else 0)

    def run(self, inputs: Arrays) -> Arrays:
        """Twice, so that the answer of a shape that has a CUDA graph is the graph's."""
        pieces = {name: [array] for name, array in inputs.items()}
        self._running().run(pieces)
        return self._running().run(pieces)

    def repeat(self, inputs: Arrays) -> Repeats:
        return self._running().repeat(inputs)

    def time(self, inputs: Arrays, seconds: float, transfers: bool, graph: bool) -> Timing:
        return time_engine(self._running(), inputs, seconds, transfers=transfers, graph=graph)

    def time_layers(self, inputs: Arrays) -> dict[str, float]:
        times = time_layers(self._running(), inputs)
        self._runner = None
        return times

    def _running(self) -> Runner:
        self._runner = self._runner or Runner(self._engine, graphs=self._graphs)
        return self._runner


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
