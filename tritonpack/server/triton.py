"""Start and stop a real Triton server."""

import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from tritonpack.endpoint.failures import without_stack
from tritonpack.errors import TritonpackError
from tritonpack.progress import Event, Progress, silent
from tritonpack.server.backends import SCRATCH_VARIABLE
from tritonpack.server.installation import Installation, find_installation
from tritonpack.server.surroundings import plain_address, write_backends

ControlMode = Literal["none", "poll", "explicit"]

_KILLED = 128 + 9
_SAID_ANYWAY = re.compile("CudaDriverHelper|ERROR: Failed to create instance")


class LocalTriton:
    """A running server. Close it, or use it in a `with` block. A port of 0 means any free one."""

    def __init__(
        self,
        repository: str | Path,
        *,
        host: str = "127.0.0.1",
        http_port: int = 0,
        grpc_port: int = 0,
        control_mode: ControlMode = "none",
        poll_seconds: int = 15,
        load: Sequence[str] = ("*",),
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        timeout: float = 900,
        installation: Installation | None = None,
        progress: Progress = silent,
    ) -> None:
        """Start on `repository`, a folder or an S3 address in Triton's form, and wait for the models.

        `load` is for explicit mode. `progress` receives the server's log.
        """
        self._installation = installation = installation or find_installation(progress)
        binary = installation.server / "bin" / "tritonserver"
        self.repository = str(repository)
        self.http_port, self.grpc_port = _claim_ports(host, [http_port, grpc_port])
        reachable = "127.0.0.1" if host == "0.0.0.0" else host
        self.http_url = f"http://{reachable}:{self.http_port}"
        self.grpc_address = f"{reachable}:{self.grpc_port}"
        self._log: deque[str] = deque(maxlen=5000)
        self._started = threading.Event()

        scratch = Path(tempfile.mkdtemp(prefix="tritonpack-serve-"))
        try:
            address = plain_address(self.repository, scratch)
            write_backends(installation, scratch / "backends")
        except BaseException:
            shutil.rmtree(scratch)
            raise
        options = {
            "model-repository": address,
            "backend-directory": scratch / "backends",
            "backend-config": f"python,shm-region-prefix-name={scratch.name}",
            "cache-directory": installation.server / "caches",
            "http-address": host,
            "http-port": self.http_port,
            "grpc-address": host,
            "grpc-port": self.grpc_port,
            "allow-metrics": "false",
            "model-control-mode": control_mode,
            "exit-timeout-secs": 5,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        flags += [f"--repository-poll-secs={poll_seconds}"] if control_mode == "poll" else []
        flags += [f"--load-model={name}" for name in load] if control_mode == "explicit" else []
        self._guard = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("guard.py"), scratch, binary, *flags, *arguments],
            env={**installation.environment, SCRATCH_VARIABLE: str(scratch), **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_log, args=[progress], daemon=True)
        self._reader.start()
        try:
            self._wait_until_listening(reachable, timeout)
        except BaseException:
            self.close()
            raise

    @property
    def log(self) -> str:
        """The latest lines."""
        return "\n".join(self._log.copy())

    def wait(self) -> None:
        """Block for as long as the server runs; raise if it ends with an error."""
        if self._guard.wait() != 0:
            raise self._failure("stopped")

    def close(self) -> None:
        assert self._guard.stdin
        self._guard.stdin.close()
        self._guard.wait()
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read_log(self, progress: Progress) -> None:
        assert self._guard.stdout
        with self._guard.stdout as lines:
            for line in lines:
                self._log.append(line.rstrip())
                progress(Event(line.rstrip()))
                if "Started HTTPService" in line:
                    self._started.set()

    def _wait_until_listening(self, host: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not (self._started.is_set() and _accepts(host, self.http_port)):
            time.sleep(0.02)
            if self._guard.poll() is not None:
                raise self._failure("did not start")
            if time.monotonic() > deadline:
                raise self._failure(f"did not start within {timeout:g} s")

    def _failure(self, what: str) -> TritonpackError:
        self._reader.join(2)
        if self._guard.returncode == _KILLED:
            fix = "see whether the machine ran out of memory, or what else sent SIGKILL"
            return TritonpackError(f"Triton {what}: it was killed", where=self.repository, fix=fix)
        logged = re.findall(r"^(?:E\d{4} [^\]]*\] |error: )(.*)", self.log, flags=re.MULTILINE)
        errors = [without_stack(line.strip('"').replace("\\n", "\n")) for line in logged]
        reasons = [line for line in dict.fromkeys(errors) if not _SAID_ANYWAY.match(line)]
        reasons = reasons or self.log.splitlines()[-5:]
        if "MetaData for bucket" in self.log:
            fix = "check the store's address, keys and CA"
        elif "No module named" in self.log:
            fix = f"give the server's Python that package:  {self._installation.pip_install('PACKAGE')}"
        else:
            fix = "run  tritonpack check  on the repository"
        return TritonpackError("\n  ".join([f"Triton {what}:", *reasons]), where=self.repository, fix=fix)


def _accepts(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def _claim_ports(host: str, wanted: list[int]) -> list[int]:
    """Find out before the models load whether the ports can be had."""
    listeners = []
    try:
        for port in wanted:
            listeners.append(socket.create_server((host, port)))
        return [listener.getsockname()[1] for listener in listeners]
    except (OSError, OverflowError) as error:
        problem = f"cannot listen on {host}:{wanted[len(listeners)]}: {error}"
        raise TritonpackError(problem, fix="choose other ports with --http-port and --grpc-port") from error
    finally:
        for listener in listeners:
            listener.close()
