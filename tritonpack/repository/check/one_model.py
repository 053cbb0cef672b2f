"""Every rule that needs no other model, in the order in which Triton applies them."""

import re
from pathlib import Path

from tritonpack.paths import exists, is_file
from tritonpack.repository.check.backend import resolve_backend
from tritonpack.repository.check.bindings import scheduler_claims
from tritonpack.repository.check.folders import check_name, check_version_policy, check_versions
from tritonpack.repository.check.model_files import check_model_files, is_settled_by_text
from tritonpack.repository.check.scheduling import check_scheduling
from tritonpack.repository.check.sequences import check_sequences
from tritonpack.repository.check.subject import Mode, Subject
from tritonpack.repository.check.tensors import check_tensors
from tritonpack.repository.check.warmup import check_warmup
from tritonpack.repository.check.wiring import check_wiring
from tritonpack.repository.config import CONFIG, read_config_with_lines

_NAMED_CONFIGS = "configs"
_RUNAWAY_COMMENT = re.compile(rb"#[^\r\n#]*+\r++[^\n]")


def check_model(name: str, folder: Path, mode: Mode, config_file: Path | None = None) -> Subject:
    model = Subject(name, config_file or folder / CONFIG, folder, mode)
    with model.reading(model.config_file):
        _read_config(model)
    if model.readable:
        with model.reading(folder):
            _apply_rules(model)
    if config_file is None:
        _check_named_configs(model)
    return model


def _read_config(model: Subject) -> None:
    path = model.config_file
    if is_file(path):
        model.config, model.lines = read_config_with_lines(path)
        model.readable = True
        if _RUNAWAY_COMMENT.search(path.read_bytes()):
            problem = "lines end with a bare carriage return, so Triton reads all after a # as one comment"
            model.warn(path, problem, "save the file with Unix or Windows line ends")
    elif exists(path) or path.is_symlink():
        model.error(path, "this is not a file, or is a link to nothing", "put the config itself here")
    elif model.mode.strict:
        model.error(path, "there is no config, and auto-completion is off", "write one")
    elif model.mode.config_only:
        model.add("unchecked", model.folder, "there is no config", "check without --config-only")
    elif not model.subfolders:
        problem = "Triton takes this folder for a model, but it has no config and no version folder"
        model.error(model.folder, problem, "move it out of the repository, or put a model in 1/ inside it")
    else:
        model.readable = True
        for stray in sorted([*model.folder.glob("*/" + CONFIG), *model.folder.glob("[Cc]onfig.*")]):
            model.warn(stray, "Triton does not read this file, and guesses a config", f"move it to {path}")


def _apply_rules(model: Subject) -> None:
    resolve_backend(model)
    model.settled = is_settled_by_text(model)
    check_version_policy(model)
    check_scheduling(model)
    check_sequences(model)
    check_wiring(model)
    if not model.mode.config_only:
        check_name(model)
        check_versions(model)
        check_model_files(model)
    check_tensors(model)
    check_warmup(model, [claim.name for claim in scheduler_claims(model) if claim.role == "input"])


def _check_named_configs(model: Subject) -> None:
    """Their faults stop only a server that is started with that name, so they are warnings."""
    for path in sorted((model.folder / _NAMED_CONFIGS).glob("*.pbtxt")):
        for finding in check_model(model.name, model.folder, model.mode, path).findings:
            if finding.severity == "error":
                problem = f"with --model-config-name={path.stem}, {finding.problem}"
                model.add("warning", Path(finding.file), problem, finding.fix, finding.line)
