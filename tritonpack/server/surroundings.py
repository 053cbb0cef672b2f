"""What a Triton process needs around it: a backend directory, and its environment."""

import os
import shutil
from pathlib import Path

from tritonpack.server.installation import PYTHON, Installation

PLAN_OPTIONS_VARIABLE = "TRITONPACK_PLAN_OPTIONS"
"""What the native TensorRT backend takes from --backend-config, which Python-based ones never see."""
SCRATCH_VARIABLE = "TRITON_AWS_MOUNT_DIRECTORY"
"""Names a folder that lasts as long as the server. Triton downloads models into it."""

_BACKENDS = {"onnxruntime": "onnx_backend", "tensorrt": "plan_backend"}


def write_backends(installation: Installation, folder: Path) -> None:
    """Lay out a backend directory: Triton's Python backend, and ours on top of it."""
    stub = installation.server / "python_backend_stubs" / PYTHON / "triton_python_backend_stub"
    (folder / "python").mkdir(parents=True)
    for file in [stub, *(installation.server / "backends" / "python").glob("*.*")]:
        shutil.copy(file, folder / "python")  # Triton refuses links that leave the directory
    for backend, module in _BACKENDS.items():
        (folder / backend).mkdir()
        code = f"from tritonpack.server.backends.{module} import TritonPythonModel\n"
        (folder / backend / "model.py").write_text(code)


def server_environment(installation: Installation) -> dict[str, str]:
    """The stub takes its packages from the first `python3` on PATH, and needs libpython."""
    libraries = [
        str(installation.packages / "nvidia_pytriton.libs"),
        str(installation.base_prefix / "lib"),
        os.environ.get("LD_LIBRARY_PATH"),
    ]
    return {
        **os.environ,
        "PATH": os.pathsep.join([str(installation.python.parent), os.environ.get("PATH", "")]),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
    }
