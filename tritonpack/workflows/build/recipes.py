"""Choose each model's recipe, and put them in the order in which they can be built."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError, UsageError, collecting, raise_all, suggest
from tritonpack.model.language_model import LLM_CONFIG
from tritonpack.paths import is_dir, is_file
from tritonpack.progress import Progress
from tritonpack.project.file import Project
from tritonpack.project.models import Step
from tritonpack.relations import with_ensembles, with_members
from tritonpack.repository.layout import ModelFolder
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.recipe import Recipe


def choose_recipes(project: Project, wanted: Sequence[str], progress: Progress) -> dict[str, Recipe]:
    """For the wanted models and all that they need, with every mistake reported before anything is built."""
    recipes: dict[str, Recipe] = {}
    errors: list[TritonpackError] = []
    # An ensemble pins its members' versions, so it must be built again with any of them.
    steps = {name: [step.model for step in model.steps] for name, model in project.models.items()}
    chosen = with_ensembles(wanted, steps) or project.models
    for name in with_members(chosen, lambda name: recipes[name].needs if name in recipes else ()):
        if name not in recipes:
            with collecting(errors):
                recipes[name] = _choose(name, project, recipes, progress)
    raise_all(errors)
    try:
        order = TopologicalSorter({name: recipe.needs for name, recipe in recipes.items()}).static_order()
        return {name: recipes[name] for name in order}
    except CycleError as error:
        problem = f"these ensembles contain each other: {' -> '.join(error.args[1])}"
        raise UsageError(problem, fix="take one of those steps out") from error


def _choose(name: str, project: Project, recipes: dict[str, Recipe], progress: Progress) -> Recipe:
    if name not in project.models:
        raise UsageError(f'the project has no model "{name}"', fix=suggest(name, project.models))
    settings = project.models[name]
    if not settings.source:
        return _choose_ensemble(name, project, recipes, progress)
    if settings.backend == "tensorrt-llm":
        return _choose_language_model(name, project, recipes)
    path = sources.fetch(settings.source, progress, expected_sha256=settings.sha256)
    if is_file(path / LLM_CONFIG) and not ModelFolder(path).versions:
        fix = 'for a language model, set  backend = "tensorrt-llm"; otherwise name its ONNX file'
        raise UsageError(f"models.{name}: this is not a Triton model folder", where=path, fix=fix)
    if is_dir(path):
        from tritonpack.workflows.build.folder_recipe import FolderRecipe

        return FolderRecipe(name, settings, project.project, path, set(project.models))
    if read_plan_header(path).builder:
        from tritonpack.workflows.build.plan_recipe import PlanRecipe

        return PlanRecipe(name, settings, project.project, path)
    from tritonpack.workflows.build.onnx_recipe import OnnxRecipe

    return OnnxRecipe(name, settings, project.project, path, progress)


def _choose_language_model(name: str, project: Project, recipes: dict[str, Recipe]) -> Recipe:
    from tritonpack.workflows.build.llm_engine_recipe import engine_recipes
    from tritonpack.workflows.build.llm_job import LlmJob
    from tritonpack.workflows.build.llm_recipe import LlmApiRecipe

    settings = project.models[name]
    job = LlmJob(name, settings)
    if not job.has_engine:
        return LlmApiRecipe(name, settings, project.project, job)
    parts = engine_recipes(name, settings, project.project, job)
    for step in parts[name].needs:
        _require_free(step, name, project)
    recipes |= parts
    return parts[name]


def _require_free(step: str, owner: str, project: Project) -> None:
    if step in project.models:
        raise UsageError(f'models.{owner}: one of its steps needs the name "{step}"', fix="rename that model")


def _choose_ensemble(name: str, project: Project, recipes: dict[str, Recipe], progress: Progress) -> Recipe:
    from tritonpack.workflows.build.ensemble_recipe import EnsembleRecipe
    from tritonpack.workflows.build.tokenizer_recipe import TokenizerRecipe

    settings = project.models[name]
    steps = list(settings.steps)
    if settings.tokenizer:
        step = f"{name}_tokenizer"
        _require_free(step, name, project)
        recipes[step] = TokenizerRecipe(step, settings, project.project, progress)
        steps.insert(0, Step(model=step))
    return EnsembleRecipe(name, settings, project.project, steps, recipes)
