from pathlib import Path

from tritonpack.repository.check import Report, check_repository


def check(path: str | Path, *, config_only: bool = False, strict: bool = False) -> Report:
    """Find, with no server, the faults that Triton would find in a repository or one model's folder.

    `config_only` judges the text of the configs alone. `strict` stands for a server with auto-completion off.
    Faults are returned, not raised: see `Report.ok` and `Report.raise_for_errors`.
    """
    return check_repository(Path(path), config_only=config_only, strict=strict)
