"""The user's own command, run with no shell."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from tritonpack.endpoint.connection import redact, secrets_in
from tritonpack.endpoint.roll.way import Order, Way
from tritonpack.errors import TritonpackError, UsageError

_QUOTED_BYTES = 2000


class Command(Way):
    restarts = True

    def __init__(self, arguments: Sequence[str], folder: Path, hide: Callable[[str], str]) -> None:
        self._arguments, self._folder, self._hide = arguments, folder, hide
        self._program = arguments[0]

    def prepare(self) -> None:
        if not shutil.which(
            self._folder.absolute() / self._program if "/" in self._program else self._program
        ):
            fix = 'name a program on PATH, or a script such as "./roll.sh", with each argument an entry of its own'
            raise UsageError(f'the roll command "{self._program.partition(" ")[0]}" cannot be run', fix=fix)

    def restart(self, order: Order) -> None:
        release = {
            "TRITONPACK_ACTION": order.action,
            "TRITONPACK_RELEASE": str(order.release),
            "TRITONPACK_REPOSITORY": order.repository,
            "TRITONPACK_MODELS": json.dumps(order.versions),
        }
        # A file, since a server that the command leaves running would keep a pipe open.
        with tempfile.TemporaryFile() as output:
            process = self._start(os.environ | release, output)
            try:
                status = process.wait(order.deadline - time.monotonic())
                outcome = f"ended with status {status}" if status else ""
            except subprocess.TimeoutExpired:
                outcome = "did not end within the target's timeout"
            finally:
                _kill_if_running(process)
            if outcome:
                output.seek(max(0, os.fstat(output.fileno()).st_size - _QUOTED_BYTES))
                said = self._hide(
                    redact(output.read().decode(errors="replace").strip(), secrets_in(os.environ))
                )
                problem = f'the roll command "{self._program}" {outcome}' + (f": {said}" if said else "")
                raise TritonpackError(problem, fix="run that command by hand to see why")

    def _start(self, environment: dict[str, str], output: IO[bytes]) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                self._arguments,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            problem = f'the roll command "{self._program}" did not start: {error.strerror}'
            raise TritonpackError(problem, fix="a script needs a first line such as  #!/bin/sh") from error


def _kill_if_running(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.wait()
