import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tritonpack.engine.library import installed_version
from tritonpack.errors import UsageError
from tritonpack.files import replacing
from tritonpack.model.batching import DEFAULT_MAX_BATCH_SIZE, batch_dims
from tritonpack.model.study import Study
from tritonpack.paths import exists
from tritonpack.progress import Progress, silent
from tritonpack.project.file import PROJECT_FILE
from tritonpack.project.models import Backend
from tritonpack.records import Record
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.locations import public_address
from tritonpack.workflows.build.ranges import example_range, toml_key

_TARGET = """
# [targets.prod]
# store = "s3://models/prod"
# http = ["https://infer.example.com"]
# token_env = "PROD_TOKEN"
# roll = "load"  # or poll, tir, kubernetes, command
"""


class NewProject(Record):
    path: Path
    text: str
    ranges_to_fill: tuple[str, ...]


def init(
    models: str | Path | Sequence[str | Path],
    *,
    backend: Backend = "tensorrt",
    project_dir: str | Path = ".",
    dry_run: bool = False,
    progress: Progress = silent,
) -> NewProject:
    """Write a commented project file for these ONNX files. An existing one is never replaced."""
    path = Path(project_dir) / PROJECT_FILE
    if exists(path):
        raise UsageError(
            "there is a project file already", where=path, fix="add the model to it, or move it away"
        )
    names: list[str] = []
    lines, to_fill = ["# Paths are relative to this file. It holds no secret."], []
    for location in map(str, [models] if isinstance(models, str | Path) else models):
        names.append(name := _unused_name(location, names))
        study = Study(sources.fetch_onnx(location, sources.fetch(location, progress), progress))
        source = (
            public_address(location)
            if "://" in location
            else Path(os.path.relpath(location, path.parent)).as_posix()
        )
        table = list(_model_table(study, backend))
        lines += [
            "",
            f"[models.{toml_key(name)}]",
            f"source = {json.dumps(source, ensure_ascii=False)}",
            *table,
        ]
        to_fill += [
            f"models.{name}.{line[2:].partition(' = {')[0]}" for line in table if line.startswith("# dims.")
        ]
    text = "\n".join(lines) + "\n" + _TARGET
    if not dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as part:
            part.write_text(text, "utf-8")
    return NewProject(path=path, text=text, ranges_to_fill=tuple(to_fill) if backend != "onnxruntime" else ())


def _unused_name(location: str, taken: list[str]) -> str:
    """The file's stem or, for the many files called model.onnx, the nearest folder that says more."""
    address = public_address(location) if "://" in location else str(Path(location).absolute())
    parts = [Path(address).stem, *reversed(Path(address).parent.parts)]
    word = next((part for part in parts if part.lower() not in ("model", "onnx") and not part.isdigit()), "")
    base = re.sub(r"[^A-Za-z0-9._-]+", "_", word).strip("._-") or "model"
    return next(
        name for name in (base, *(f"{base}_{n}" for n in range(2, len(taken) + 3))) if name not in taken
    )


def _model_table(study: Study, backend: Backend) -> Iterator[str]:
    lacking = backend == "tensorrt" and not installed_version("tensorrt")
    yield f'backend = "{backend}"' + ('  # not installed here; "onnxruntime" needs no GPU' if lacking else "")
    for role, tensors in (("input ", study.signature.inputs), ("output", study.signature.outputs)):
        yield from (_comment(f"{role} {tensor}") for tensor in tensors)
    obstacle = study.batching_obstacle(asked=False)
    yield (
        _comment(f"Batching is off: {obstacle.reason}")
        if obstacle
        else f"# max_batch_size = {DEFAULT_MAX_BATCH_SIZE}"
    )
    dims = [dim for dim in study.signature.dynamic_dims if obstacle or dim not in batch_dims(study.signature)]
    if dims and backend != "onnxruntime":
        yield "# TensorRT needs the smallest, usual and largest size of each dimension. Fill in and uncomment:"
        for dim in dims:
            low, usual, high = example_range(dim, study.signature)
            yield f"# dims.{toml_key(dim)} = {{ min = {low}, opt = {usual}, max = {high} }}"


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
