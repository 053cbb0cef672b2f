"""Find each served version's model file, and hand it to the rules of its backend."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from tritonpack.model.impostors import refuse_impostor
from tritonpack.paths import exists, is_dir, is_file
from tritonpack.repository.check.backend import has_stock_backend, model_file_name
from tritonpack.repository.check.plan_model import check_plan
from tritonpack.repository.check.python_model import check_python
from tritonpack.repository.check.report import Severity
from tritonpack.repository.check.subject import Subject
from tritonpack.repository.layout import is_private


def check_model_files(model: Subject) -> None:
    """Each version completes the config for itself. `model` is left with that of the newest."""
    completed = model
    for version in model.served or ():
        for path in _model_files(model, model.folder / str(version)):
            completed = replace(model, config=deepcopy(model.config))
            with model.reading(path):
                _check_file(completed, version, path)
    model.config, model.settled = completed.config, completed.settled


def is_settled_by_text(model: Subject) -> bool:
    """Whether the backend's auto-completion would leave this config as it is."""
    config = model.config
    if config.backend == "onnxruntime" and (config.input or config.batch_input) and config.output:
        return True
    return model.mode.strict or config.backend == "pytorch" or bool(config.platform == "ensemble")


def _model_files(model: Subject, folder: Path) -> list[Path]:
    config, default = model.config, model_file_name(model)
    if not default or config.platform == "ensemble" or not is_dir(folder):
        return []
    by_gpu = dict(sorted(config.cc_model_filenames.items()))
    names = list(dict.fromkeys([default, *by_gpu.values()]))
    for name in names:
        if name.startswith("/") or ".." in Path(name).parts:
            place = ("default_model_filename",) if name == default else ("cc_model_filenames",)
            model.error(place, f'"{name}" lies outside the version folder', "name a file inside it")
            return []
    found = [name for name in names if _is_present(model, folder, name)]
    if not found:
        _report_missing(model, folder, default)
        return []
    for capability, name in by_gpu.items():
        if name not in found:
            problem = f"{folder.name}/{name} is missing, so a GPU of capability {capability} cannot load this"
            model.warn(("cc_model_filenames", capability), problem, "add the file, or delete the entry")
    return [folder / name for name in found]


def _is_present(model: Subject, folder: Path, name: str) -> bool:
    left_at_home = model.mode.skip_private and any(map(is_private, Path(name).parts))
    return not left_at_home and exists(folder / name)


def _report_missing(model: Subject, folder: Path, name: str) -> None:
    if model.config.backend == "pytorch" and is_file(folder / "model.py"):
        return
    others = ", ".join(sorted(entry.name for entry in folder.iterdir() if not is_private(entry.name))[:10])
    fix = f"put the model at {folder / name}"
    if others:
        fix = f"rename the model to {name}, or set default_model_filename; the folder has {others}"
    severity: Severity = "error" if has_stock_backend(model) else "warning"
    model.add(severity, folder, f"version {folder.name} has no {name}", fix)


def _check_file(model: Subject, version: int, path: Path) -> None:
    backend = model.config.backend
    if backend == "onnxruntime":
        from tritonpack.repository.check.onnx_model import check_onnx

        check_onnx(model, version, path)
    elif backend in ("tensorrt", "python"):
        if is_file(path):
            (check_plan if backend == "tensorrt" else check_python)(model, version, path)
        else:
            model.error(path, "this is not a file", "put the model itself under this name")
    elif is_file(path) and backend in ("pytorch", "tensorflow"):
        refuse_impostor(path, text_only=True)
