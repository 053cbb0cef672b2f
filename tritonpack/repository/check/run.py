"""Check a repository, or one model folder."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from os.path import abspath, normpath
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.paths import exists, is_dir, is_file
from tritonpack.relations import with_members
from tritonpack.repository.check.gpu_memory import check_fit
from tritonpack.repository.check.members import check_ensembles, member_names
from tritonpack.repository.check.one_model import check_model
from tritonpack.repository.check.report import Finding, Report
from tritonpack.repository.check.subject import Mode, Subject, as_text
from tritonpack.repository.check.wiring import steps
from tritonpack.repository.config import CONFIG, Config
from tritonpack.repository.layout import VERSION_NAME, ModelFolder, is_private, model_folders


def check_repository(
    path: Path,
    *,
    config_only: bool = False,
    strict: bool = False,
    known_models: Mapping[str, Config] = {},
    skip_private: bool = False,
    gpu_memory: int | None = None,
) -> Report:
    """Find every fault in a repository, a model folder or a `.pbtxt` file in one.

    `config_only` judges the text alone. `strict` stands for a server with auto-completion off.
    Ensembles may name `known_models`, which are served from elsewhere and are not checked themselves.
    `skip_private` judges the repository as it will be without its dot-files, dot-folders and `__pycache__`.
    `gpu_memory`, in bytes, is what each language model must fit.
    """
    mode = Mode(config_only, strict, skip_private, gpu_memory)
    if is_file(path) and path.suffix.lower() == ".pbtxt":
        return _check_one(path.parent, mode, known_models, path)
    if not is_dir(path):
        problem = "this is not a folder" if exists(path) else "there is no such folder"
        raise TritonpackError(problem, where=path, fix="name a Triton repository, or one model's folder")
    return (_check_one if _is_model_folder(path) else _check_all)(path, mode, known_models)


def check_fit_alone(path: Path, gpu_memory: int) -> Report:
    """Of a repository or one model folder. Any other fault, a broken config included, is left unsaid."""
    mode = Mode(config_only=False, strict=False, skip_private=True, gpu_memory=gpu_memory)
    folders = [ModelFolder(path)] if is_dir(path) and _is_model_folder(path) else model_folders(path)
    models = [Subject(one.name, one.path / CONFIG, one.path, mode) for one in folders]
    for model in models:
        with suppress(TritonpackError):
            model.config, model.readable = ModelFolder(model.folder).config, True
    check_fit(models)
    return _report(models)


def _check_all(repository: Path, mode: Mode, known_models: Mapping[str, Config]) -> Report:
    folders = _subfolders(repository)
    models = {one.name: check_model(one.name, one, mode) for one in folders if not is_private(one.name)}
    check_ensembles(_published(known_models, mode) | models, [])
    check_fit(list(models.values()))
    whole = Subject("", repository, repository, mode)
    if not models:
        fix = "a repository holds a folder for each model, with config.pbtxt and a version folder such as 1/"
        whole.error(repository, "there is no model in this folder", fix)
    for folder in folders:
        if is_private(folder.name) and not (mode.skip_private or mode.config_only):
            problem = "Triton takes this folder for a model, and exits when it cannot load it"
            whole.error(folder, problem, "move it out of the repository;  tritonpack publish  leaves it out")
    return _report(list(models.values()), whole.findings)


def _check_one(
    folder: Path, mode: Mode, known_models: Mapping[str, Config], config_file: Path | None = None
) -> Report:
    name = Path(abspath(folder)).name  # noqa: PTH100  (a link keeps its own name)
    model = check_model(name, folder, mode, config_file)
    models = {name: model}
    beside = _subfolders(Path(normpath(folder / ".."))) if member_names(model) else []
    siblings = {one.name: one for one in beside}
    for member in with_members([name], lambda one: member_names(models[one]) if one in models else ()):
        if member in siblings and member not in models:
            models[member] = check_model(member, siblings[member], mode)
    check_ensembles(_published(known_models, mode) | models, list(siblings))
    for place, step in steps(model):
        if step.model_name != name and step.model_name in models and models[step.model_name].failed:
            fix = f"run  tritonpack check {siblings[step.model_name]}"
            model.error((*place, "model_name"), f'"{step.model_name}" has faults, and will not load', fix)
    check_fit([model])
    return _report([model])


def _published(configs: Mapping[str, Config], mode: Mode) -> dict[str, Subject]:
    return {
        name: Subject(
            name,
            Path(name) / CONFIG,
            Path(name),
            mode,
            deepcopy(config),
            readable=True,
            served=sorted(config.version_policy.specific.versions) or None,
        )
        for name, config in configs.items()
    }


def _subfolders(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if is_dir(entry))


def _is_model_folder(folder: Path) -> bool:
    """Two of three signs decide: a config may be missing or astray, and a model may be named with digits."""
    inside = _subfolders(folder)
    versions = [one for one in inside if VERSION_NAME.fullmatch(one.name) and not is_dir(one / "1")]
    holds_models = any(_has_config(one) for one in inside if one not in versions)
    return _has_config(folder) + bool(versions) + (not holds_models) >= 2


def _has_config(folder: Path) -> bool:
    try:
        return exists(folder / CONFIG)
    except OSError:
        return False


def _report(models: list[Subject], general: Iterable[Finding] = ()) -> Report:
    findings = list(general)
    for model in models:
        findings += sorted(dict.fromkeys(model.findings), key=lambda one: (one.file, one.line or 0))
    return Report(models=tuple(as_text(model.name) for model in models), findings=tuple(findings))
