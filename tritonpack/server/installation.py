"""Where the Triton server of the nvidia-pytriton wheel is installed.

Its Python backend needs NumPy 1, which ends at Python 3.12. On that Python it is installed beside tritonpack.
A newer one gives it a virtual environment of its own, which sees the same tritonpack.
"""

import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.paths import exists
from tritonpack.progress import Event, Progress, silent

PYTHON = "3.12"

_LIBRARY_IS_MISSING = 127
_PACKAGE = Path(__file__).parents[1]
_SAME_VERSION_AS_HERE = (
    *("onnxruntime", "onnxruntime-gpu", "tokenizers", "cuda-bindings"),
    *(builder + cuda for builder in ("tensorrt", "tensorrt-rtx") for cuda in ("", "-cu12", "-cu13")),
)


class InstallationError(TritonpackError):
    """The server was asked for, with the `serve` extra, but cannot be made to work."""


@dataclass(frozen=True)
class Installation:
    python: Path
    packages: Path
    base_prefix: Path

    @property
    def server(self) -> Path:
        return self.packages / "pytriton" / "tritonserver"

    @property
    def stub(self) -> Path:
        """The program in which Triton runs each instance of a Python model."""
        return self.server / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"

    @property
    def environment(self) -> dict[str, str]:
        """The stub takes its packages from the first `python3` on PATH, and needs libpython."""
        libraries = [
            self.packages / "nvidia_pytriton.libs",
            self.base_prefix / "lib",
            os.environ.get("LD_LIBRARY_PATH"),
        ]
        return {
            **os.environ,
            "PATH": os.pathsep.join([str(self.python.parent), os.environ.get("PATH", "")]),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, libraries))),
        }

    def pip_install(self, *requirements: str) -> str:
        """The command for a user to run."""
        return shlex.join([str(self.python), "-m", "pip", "install", *requirements, "numpy<2"])


def find_installation(progress: Progress = silent) -> Installation:
    """Install the server first, if it is missing or out of date."""
    here = sysconfig.get_python_version()
    if here == PYTHON and (package := find_spec("pytriton")) and package.origin:
        found = Installation(Path(sys.executable), Path(package.origin).parents[1], Path(sys.base_prefix))
    elif here != PYTHON and platform.system() == "Linux" and find_spec("uv"):
        found = _own_environment(Path(sys.prefix) / "tritonpack-server", progress)
    else:
        fix = "install tritonpack with its `serve` extra, on Linux with glibc 2.35 or later"
        raise TritonpackError("the local Triton server is not installed", fix=fix)
    _require_working(found)
    return found


def _require_working(found: Installation) -> None:
    for numpy in metadata.distributions(name="numpy", path=[str(found.packages)]):
        if not numpy.version.startswith("1."):
            problem = f"Triton's Python backend sends wrong tensors under NumPy {numpy.version}"
            raise InstallationError(problem, fix=f"run  {found.pip_install()}")
    if not exists(found.stub):
        fix = "delete the folder tritonpack-server or, on Python 3.12, install nvidia-pytriton again"
        raise InstallationError("the local Triton server is damaged", where=found.server, fix=fix)
    # Triton would wait for ever for a stub that cannot start.
    trial = subprocess.run(
        found.stub, env=found.environment, capture_output=True, text=True, errors="replace"
    )
    if trial.returncode == _LIBRARY_IS_MISSING:
        problem = f"Triton's Python backend cannot start: {trial.stderr.strip().partition(': ')[2]}"
        fix = f"install that library; Debian and Ubuntu have Python's in the package libpython{PYTHON}"
        raise InstallationError(problem, where=found.base_prefix, fix=fix)


def _own_environment(folder: Path, progress: Progress) -> Installation:
    from filelock import FileLock

    python, packages = folder / "bin" / "python", folder / "lib" / f"python{PYTHON}" / "site-packages"
    requirements, stamp = _requirements(), folder / "installed.json"
    wanted = json.dumps([str(_PACKAGE), *requirements]).encode()

    def is_current() -> bool:
        return exists(python) and exists(stamp) and stamp.read_bytes() == wanted

    if not is_current():
        if not os.access(folder.parent, os.W_OK):
            fix = "run  tritonpack serve --install  as its owner, or use a virtual environment of your own"
            raise InstallationError(
                "the local Triton server cannot be installed here", where=folder.parent, fix=fix
            )
        with FileLock(folder.with_suffix(".lock")):
            if not is_current():
                progress(Event(f"Installing the local Triton server into {folder}"))
                stamp.unlink(missing_ok=True)
                if not exists(python):
                    _create(folder)
                _uv(
                    ["pip", "install", "--python", python, "--compile-bytecode", *requirements],
                    fix="check the network and the disk; UV_DEFAULT_INDEX names a mirror, UV_FIND_LINKS wheels",
                )
                (packages / _PACKAGE.name).unlink(missing_ok=True)
                (packages / _PACKAGE.name).symlink_to(_PACKAGE)
                stamp.write_bytes(wanted)
    return Installation(python, packages, python.resolve().parents[1])


def _requirements() -> list[str]:
    """What the `serve` extra installs on the server's Python, and pip for users' own packages."""
    from packaging.requirements import Requirement

    versions = {"pip": ""}
    for one in map(Requirement, metadata.requires(_PACKAGE.name) or []):
        if not one.marker or one.marker.evaluate({"python_version": PYTHON, "extra": "serve"}):
            extras = f"[{','.join(sorted(one.extras))}]" if one.extras else ""
            versions[one.name + extras] = str(one.specifier)
    for name in _SAME_VERSION_AS_HERE:
        if installed := next(iter(metadata.distributions(name=name)), None):
            versions[name] = f"=={installed.version}"
    if "onnxruntime-gpu" in versions:  # the two have the same files
        del versions["onnxruntime"]
    return [name + version for name, version in versions.items()]


def _create(folder: Path) -> None:
    # pyenv's shims refuse to start a Python that is installed but not selected.
    is_shim = Path(shutil.which(f"python{PYTHON}") or "").parent.name == "shims"
    _uv(
        ["venv", "--no-project", "--allow-existing", "--python", PYTHON, folder],
        fix=f"it needs Python {PYTHON}: put python{PYTHON} on PATH, or let uv reach its download",
        environment={"PYENV_VERSION": PYTHON} if is_shim else {},
    )


def _uv(arguments: list[str | Path], *, fix: str, environment: dict[str, str] | None = None) -> None:
    result = subprocess.run(
        [sys.executable, "-P", "-m", "uv", "--quiet", "--color=never", *arguments],
        env=os.environ | (environment or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        reason = result.stderr.strip().removeprefix("error: ")
        raise InstallationError(f"the local Triton server could not be installed:\n  {reason}", fix=fix)
