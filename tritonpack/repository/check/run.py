"""Run every rule over a repository."""

from collections.abc import Mapping
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.repository.check.report import Finding, Report
from tritonpack.repository.config import CONFIG, Config
from tritonpack.repository.layout import ModelFolder, model_folders


def check_repository(
    path: Path,
    *,
    config_only: bool = False,
    strict: bool = False,
    known_models: Mapping[str, Config] = {},
    skip_private: bool = False,
) -> Report:
    folders = [ModelFolder(path)] if (path / CONFIG).is_file() else model_folders(path)
    findings = []
    for folder in folders:
        try:
            _ = folder.config
        except TritonpackError as error:
            place = {"model": folder.name, "file": error.where}
            findings.append(Finding(severity="error", problem=error.problem, fix=error.fix, **place))
    return Report(models=tuple(folder.name for folder in folders), findings=tuple(findings))
