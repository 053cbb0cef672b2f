"""`build`: from flags or the project file to a recipe for each model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tritonpack.errors import TritonpackError, UsageError, collecting, raise_all
from tritonpack.paths import is_dir
from tritonpack.progress import Progress, silent
from tritonpack.project.file import Project, load_project, validate
from tritonpack.records import Record
from tritonpack.workflows.build.cache import Cache
from tritonpack.workflows.build.locations import file_name
from tritonpack.workflows.build.recipes import choose_recipes
from tritonpack.workflows.build.staging import BuiltModel, build_into
from tritonpack.workflows.build.workshop import Place, Workshop

DEFAULT_REPOSITORY = "build"
_MODEL_SUFFIXES = {".onnx", ".plan", ".engine", ".trt"}
_PROJECT_WIDE = {"backend", "precision", "gpus"}


class Build(Record):
    repository: Path
    models: tuple[BuiltModel, ...]


def build(
    source: str | Path | None = None,
    output: str | Path | None = None,
    *,
    name: str | None = None,
    models: Sequence[str] = (),
    project_dir: str | Path = ".",
    cache: str | None = None,
    on: Place | None = None,
    dry_run: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> Build:
    """Build one model from `source`, or else the project's `models` (all of them by default).

    `settings` are the keys of a model in the project file, such as `backend="onnxruntime"`.
    `output` defaults to the folder `build` in `project_dir`. `cache` is a store for plans that machines share.
    `on` builds the plans that the cache lacks as jobs.
    """
    project = (
        _project_of_one(str(source), name, settings) if source else _project_with(project_dir, name, settings)
    )
    repository = Path(output or Path(project_dir) / DEFAULT_REPOSITORY)
    project = project.model_copy(update={"cache": cache or project.cache})
    return build_project(project, repository, on=on, models=models, dry_run=dry_run, progress=progress)


def build_project(
    project: Project,
    repository: Path,
    *,
    models: Sequence[str] = (),
    on: Place | None = None,
    inside_image: bool = False,
    dry_run: bool = False,
    progress: Progress = silent,
) -> Build:
    if not project.models:
        raise UsageError("the project has no models", fix="add a [models.NAME] table with a `source`")
    _refuse_overlap(project, repository)
    recipes = choose_recipes(project, models, progress)
    components = repository.with_name(f"{repository.resolve().name}-polyaxon") if on else repository
    workshop = Workshop(
        Cache(project.cache), project.fleet, project.builder_image, inside_image, on, components
    )
    errors: list[TritonpackError] = []
    for recipe in recipes.values():
        with collecting(errors):
            recipe.prepare(workshop)
    raise_all(list({str(error): error for error in errors}.values()))
    return Build(repository=repository, models=build_into(repository, recipes, dry_run, progress))


def _refuse_overlap(project: Project, repository: Path) -> None:
    for name, model in project.models.items():
        if model.source and "://" not in model.source:
            source, written = Path(model.source).resolve(), (repository / name).resolve()
            holds_the_output = source == written or source in written.parents
            if holds_the_output or written / str(model.version) in source.parents:
                problem = f"models.{name}: the build would write into its own source"
                raise UsageError(problem, where=source, fix="name another folder with -o")


def _project_of_one(source: str, name: str | None, settings: Mapping[str, Any]) -> Project:
    stem = Path(file_name(source) or Path(source).resolve().name)
    name = name or (stem.stem if stem.suffix.lower() in _MODEL_SUFFIXES else stem.name)
    try:
        return validate(Project, {"models": {name: {"source": source, **settings}}})
    except TritonpackError as error:
        for single in error.each():
            single.fix = "choose one with --name" if "a name may" in single.problem else single.fix
        raise


def _project_with(folder: str | Path, name: str | None, settings: Mapping[str, Any]) -> Project:
    """The project, with the settings that may be given for all its ONNX models at once."""
    if keys := sorted({*settings, *(["name"] if name else [])} - _PROJECT_WIDE):
        problem = f"{', '.join(keys)} can be set only for a model that is named on the command line"
        raise UsageError(problem, fix="name the ONNX file, or set it in tritonpack.toml")
    project = load_project(folder)
    checked = _project_of_one("model.onnx", None, settings).models["model"]
    changes = {key: getattr(checked, key) for key in settings}
    models = {
        name: model.model_copy(update=changes)
        if model.source and not is_dir(Path(model.source)) and model.backend != "tensorrt-llm"
        else model
        for name, model in project.models.items()
    }
    return project.model_copy(update={"models": models})
