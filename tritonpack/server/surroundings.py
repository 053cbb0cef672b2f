"""What a Triton process needs around it: a backend directory, and paths that it can take."""

import re
import shutil
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.repository.layout import model_folders
from tritonpack.server.installation import Installation

_BACKENDS = {"onnxruntime": "onnx_backend", "tensorrt": "plan_backend"}


def write_backends(installation: Installation, folder: Path) -> None:
    """Lay out a backend directory: Triton's Python backend, and ours on top of it."""
    (folder / "python").mkdir(parents=True)
    for file in [installation.stub, *(installation.server / "backends" / "python").glob("*.*")]:
        shutil.copy(file, folder / "python")  # Triton refuses links that leave the directory
    for backend, module in _BACKENDS.items():
        (folder / backend).mkdir()
        code = f"from tritonpack.server.backends.{module} import TritonPythonModel\n"
        (folder / backend / "model.py").write_text(code)


def plain_address(repository: str, scratch: Path) -> str:
    """Triton puts its paths, unquoted, into the shell command that starts the stub; a link keeps them plain."""
    if not _is_plain(str(scratch)):
        fix = "set TMPDIR to a path of letters, digits, dots, hyphens and underscores"
        raise TritonpackError("Triton cannot work in this temporary folder", where=scratch.parent, fix=fix)
    if "://" in repository:
        return repository
    for model in model_folders(Path(repository)):
        if not _is_plain(model.name):
            fix = "rename it, with letters, digits, dots, hyphens and underscores"
            raise TritonpackError(
                "the local Triton cannot load a model of this name", where=model.path, fix=fix
            )
    if _is_plain(repository):
        return repository
    (scratch / "repository").symlink_to(Path(repository).absolute())
    return str(scratch / "repository")


def _is_plain(text: str) -> bool:
    return not re.search(r"[\s!\"#$&'()*;<>?\[\\\]`{|}]", text)
