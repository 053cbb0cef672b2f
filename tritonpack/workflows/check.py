from pathlib import Path

from tritonpack.errors import UsageError
from tritonpack.model.llm_fit import parse_gpu_memory
from tritonpack.repository.check import Report, check_repository


def check(
    path: str | Path,
    *,
    config_only: bool = False,
    strict: bool = False,
    gpu_memory: int | str | None = None,
    project_dir: str | Path = ".",
) -> Report:
    """Find, with no server, the faults that Triton would find in a repository or one model's folder.

    `config_only` judges the text of the configs alone. `strict` stands for a server with auto-completion off.
    `gpu_memory`, a size or the name of a target that has one, refuses a language model that cannot fit it.
    Faults are returned, not raised: see `Report.ok` and `Report.raise_for_errors`.
    """
    if gpu_memory and config_only:
        raise UsageError("--gpu-memory needs the files that --config-only skips", fix="leave one of them out")
    size = _size_of(gpu_memory, project_dir)
    return check_repository(Path(path), config_only=config_only, strict=strict, gpu_memory=size)


def _size_of(gpu_memory: int | str | None, project_dir: str | Path) -> int | None:
    if isinstance(gpu_memory, str) and gpu_memory[:1].isalpha():
        from tritonpack.project.file import find_target

        if found := find_target(gpu_memory, project_dir):
            if not found[1].gpu_memory:
                fix = f'add  gpu_memory = "24GiB"  to [targets.{gpu_memory}], with its own size'
                raise UsageError(f'the target "{gpu_memory}" has no gpu_memory', fix=fix)
            return found[1].gpu_memory
    return parse_gpu_memory(gpu_memory)
