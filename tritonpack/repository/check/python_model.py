"""What can be told about a Python model without running it."""

import ast
import warnings
from pathlib import Path

from tritonpack.files import MAX_TEXT_BYTES
from tritonpack.model.impostors import refuse_impostor
from tritonpack.paths import is_dir
from tritonpack.repository.check.subject import Subject

_SERVERS_PYTHON = (3, 12)
_CLASS = "TritonPythonModel"
_OWN_FOLDER = "$$TRITON_MODEL_DIRECTORY/"


def check_python(model: Subject, version: int, path: Path) -> None:
    """Also settles `model.config` where the code plainly does not complete it."""
    refuse_impostor(path, text_only=True)
    _check_environment(model)
    if path.stat().st_size > MAX_TEXT_BYTES:
        return
    source = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source, feature_version=_SERVERS_PYTHON).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = f"this is not Python that can be parsed here: {getattr(error, 'msg', error)}"
        fix = "correct it, unless the server's Python is newer"
        model.add("warning", path, problem, fix, getattr(error, "lineno", None))
        return
    if _CLASS.encode() not in source and b"import *" not in source:
        model.error(path, f"this file has no {_CLASS}", f"define  class {_CLASS}  with an execute method")
    classes = [one for one in statements if isinstance(one, ast.ClassDef) and one.name == _CLASS]
    if classes and not (classes[-1].bases or classes[-1].decorator_list or b"auto_complete_config" in source):
        model.settled = True


def _check_environment(model: Subject) -> None:
    parameter = model.config.parameters.get("EXECUTION_ENV_PATH")
    if parameter and parameter.string_value.startswith(_OWN_FOLDER):
        name = parameter.string_value.removeprefix(_OWN_FOLDER)
        if ".." not in name and not is_dir(model.folder / name):
            model.find_file(("parameters", "EXECUTION_ENV_PATH"), name.lstrip("/"), model.folder)
