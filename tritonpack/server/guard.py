"""Runs Triton until this process's standard input closes, then leaves nothing behind.

The pipe closes however the parent ends, a kill included. Usage: guard.py SCRATCH_FOLDER COMMAND...
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"  # as is the server; type checkers skip the rest elsewhere

GRACE_SECONDS = 15
_PR_SET_CHILD_SUBREAPER = 36


def _stop_when_input_closes(server: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_SECONDS)
    server.kill()


def main(scratch: Path, command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # a container's first process may reap no orphans
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    threading.Thread(target=_stop_when_input_closes, args=[server], daemon=True).start()
    status = server.wait()
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-server.pid, 0)
    for region in Path("/dev/shm").glob(f"{scratch.name}*"):
        region.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
