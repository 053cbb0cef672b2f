"""How far a model's batch limit may move, with a result that still builds and loads."""

from collections.abc import Iterable
from pathlib import Path

from tritonpack.model.batching import DEFAULT_MAX_BATCH_SIZE
from tritonpack.paths import is_dir
from tritonpack.project.file import Project
from tritonpack.repository.config import Config, schema
from tritonpack.repository.overrides import apply_overrides

_MOST_GROWTH = 4


def as_written(name: str, config: Config, project: Project) -> Config:
    """The part of a served config that the user wrote, and that a build will therefore not adapt."""
    if (settings := project.models.get(name)) and not is_dir(Path(settings.source or "")):
        return apply_overrides(schema.ModelConfig(), settings.triton, f"models.{name}.triton")
    return config


def smallest_batch(name: str, written: Config, project: Project, ensembles: Iterable[Config]) -> int:
    """A build fits its own warm-up and CUDA graphs to the limit, and not those that the user wrote."""
    sizes = [ensemble.max_batch_size for ensemble in ensembles]
    sizes += [
        other.max_batch_size or 0
        for other in project.models.values()
        if any(step.model == name for step in other.steps)
    ]
    sizes += [one.batch_size for one in (*written.model_warmup, *written.optimization.cuda.graph_spec)]
    return max([1, *sizes])


def largest_batch(name: str, config: Config, project: Project) -> int:
    """Only an ONNX file takes larger batches than it was built for, and a limit that the user set holds.

    The project must serve it as ONNX too: `--backend onnxruntime` says nothing of the engine that it will build.
    """
    settings, limit = project.models.get(name), int(config.max_batch_size)
    if not settings or settings.backend != "onnxruntime" or config.platform != "onnxruntime_onnx":
        return limit
    if is_dir(Path(settings.source or "")):
        return limit
    return max(limit, settings.max_batch_size or _MOST_GROWTH * DEFAULT_MAX_BATCH_SIZE)
