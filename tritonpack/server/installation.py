"""Where the Triton server of the nvidia-pytriton wheel is installed.

Its Python backend needs NumPy 1, which ends at Python 3.12. On that Python it is installed beside tritonpack.
A newer one gives it a virtual environment of its own, which sees the same tritonpack.
"""

import json
import os
import platform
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

_PACKAGE = Path(__file__).parents[1]
_SAME_VERSION_AS_HERE = (
    *("onnxruntime", "tokenizers", "cuda-bindings"),
    *(builder + cuda for builder in ("tensorrt", "tensorrt-rtx") for cuda in ("", "-cu12", "-cu13")),
)


@dataclass(frozen=True)
class Installation:
    python: Path
    packages: Path
    base_prefix: Path

    @property
    def server(self) -> Path:
        return self.packages / "pytriton" / "tritonserver"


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
    for numpy in metadata.distributions(name="numpy", path=[str(found.packages)]):
        if not numpy.version.startswith("1."):
            problem = f"Triton's Python backend sends wrong tensors under NumPy {numpy.version}"
            raise TritonpackError(problem, fix=f"run  {found.python} -m pip install 'numpy<2'")
    return found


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
            raise TritonpackError(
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
                    fix="check the network and the free space; UV_DEFAULT_INDEX names a package mirror",
                )
                (packages / _PACKAGE.name).unlink(missing_ok=True)
                (packages / _PACKAGE.name).symlink_to(_PACKAGE)
                stamp.write_bytes(wanted)
    return Installation(python, packages, python.resolve().parents[1])


def _requirements() -> list[str]:
    """What the `serve` extra installs on the server's Python, and pip for users' own packages."""
    from packaging.requirements import Requirement

    requirements = ["pip"]
    for one in map(Requirement, metadata.requires(_PACKAGE.name) or []):
        if not one.marker or one.marker.evaluate({"python_version": PYTHON, "extra": "serve"}):
            one.marker = None
            requirements.append(str(one))
    for name in _SAME_VERSION_AS_HERE:
        if installed := next(iter(metadata.distributions(name=name)), None):
            requirements.append(f"{name}=={installed.version}")
    return requirements


def _create(folder: Path) -> None:
    # pyenv's shims refuse to start a Python that is installed but not selected.
    is_shim = Path(shutil.which(f"python{PYTHON}") or "").parent.name == "shims"
    _uv(
        ["venv", "--no-project", "--clear", "--force", "--python", PYTHON, folder],
        fix=f"it needs Python {PYTHON}: put python{PYTHON} on PATH, or let uv reach its download",
        environment={"PYENV_VERSION": PYTHON} if is_shim else {},
    )


def _uv(arguments: list[str | Path], *, fix: str, environment: dict[str, str] | None = None) -> None:
    result = subprocess.run(
        [sys.executable, "-P", "-m", "uv", "--quiet", "--color=never", *arguments],
        cwd="/",  # away from the uv settings of the user's project
        env=os.environ | (environment or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        reason = result.stderr.strip().removeprefix("error: ")
        raise TritonpackError(f"the local Triton server could not be installed:\n  {reason}", fix=fix)
