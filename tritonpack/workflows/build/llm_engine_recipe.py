"""A TensorRT-LLM 1.2 engine in NVIDIA's layout: an ensemble of a tokenizer, the engine and a detokenizer."""

from collections.abc import Mapping
from pathlib import Path

from tritonpack.errors import UsageError
from tritonpack.model.language_model import read_language_model
from tritonpack.progress import Event, Progress
from tritonpack.project.models import Model
from tritonpack.repository.config import CONFIG, Config, format_config
from tritonpack.repository.llm.layouts import ENGINE, TOKENIZER, template_values
from tritonpack.repository.llm.server_files import OWN_FOLDER, Template
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build.llm_job import LlmJob
from tritonpack.workflows.build.llm_recipe import LlmRecipe, inside
from tritonpack.workflows.build.llm_sources import (
    ENGINE_FILES,
    TOKENIZER_FILES,
    LlmSource,
    digests,
    require_weights,
)
from tritonpack.workflows.build.llm_tools import EngineBuild
from tritonpack.workflows.build.recipe import Built, Recipe

_SUFFIXES = {"preprocessing": "preprocessing", "tensorrt_llm": "engine", "postprocessing": "postprocessing"}
"""By NVIDIA's name for the model."""


def engine_recipes(name: str, settings: Model, project: str | None, job: LlmJob) -> dict[str, Recipe]:
    """The `triton` table goes to the engine, and a fixed version number to the ensemble that clients call."""
    plain = settings.model_copy(update={"triton": {}, "version": None})
    for_engine = settings.model_copy(update={"version": None})
    members = {role: f"{name}_{suffix}" for role, suffix in _SUFFIXES.items()}
    recipes = [
        _Tokenizer(members["preprocessing"], plain, project, job, "preprocessing"),
        _Tokenizer(members["postprocessing"], plain, project, job, "postprocessing"),
        _Engine(members["tensorrt_llm"], for_engine, project, job),
        _Ensemble(name, settings.model_copy(update={"triton": {}}), project, job, members),
    ]
    return {recipe.name: recipe for recipe in recipes}


class _Part(LlmRecipe):
    paths: dict[str, str] = {}
    """The holes that name a folder in this model's version folder."""

    def __init__(self, name: str, settings: Model, project: str | None, job: LlmJob, role: str) -> None:
        super().__init__(name, settings, project, job)
        self._role = role
        if job.keys.server_files:
            self.config()

    def template(self) -> Template:
        return Template.find(self.job.keys.server_files, "inflight_batcher_llm", self._role)

    def config(self) -> Config:
        values = template_values(self.job.limits, self.job.model.engine, self.job.keys.streaming)
        return self.template().fill(values | {hole: OWN_FOLDER + name for hole, name in self.paths.items()})


class _Tokenizer(_Part):
    paths = {"tokenizer_dir": TOKENIZER}

    def fingerprint(self) -> object:
        tokenizer = self.job.tokenizer.fingerprint(TOKENIZER_FILES)
        return [format_config(self.config()).decode(), digests(self.template().code()), tokenizer]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        files = self.template().code() | inside(TOKENIZER, self.job.tokenizer.tokenizer_files(progress))
        return self.draft_of(self.config(), files, built)


class _Engine(_Part):
    paths = {"engine_dir": ENGINE}

    def __init__(self, name: str, settings: Model, project: str | None, job: LlmJob) -> None:
        super().__init__(name, settings, project, job, "tensorrt_llm")
        self._build = None if job.model.engine else EngineBuild(job)

    def fingerprint(self) -> object:
        engine = self._build.engine.name if self._build else self.job.source.fingerprint(ENGINE_FILES)
        return [format_config(self.config()).decode(), digests(self.template().code()), engine]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        config, code = self.config(), self.template().code()
        source = LlmSource(self._build.run(progress)) if self._build else self.job.source
        files = source.files(ENGINE_FILES, progress)
        require_weights(model := read_language_model(source.folder))
        if model.engine and not model.engine.version.startswith("1.2."):
            message = f"only TensorRT-LLM {model.engine.version} loads this engine; the layout is that of 1.2"
            progress(Event(message, warning=True))
        return self.draft_of(config, code | inside(ENGINE, files), built)

    def commands(self) -> list[str]:
        folder: Path = self._build.engine if self._build else self.job.source.folder
        steps = self._build.commands() if self._build else []
        return [*self.job.download_commands(), *steps, self.job.serve_command(folder)]


class _Ensemble(_Part):
    def __init__(
        self, name: str, settings: Model, project: str | None, job: LlmJob, members: dict[str, str]
    ) -> None:
        self._members, self.needs = members, tuple(members.values())
        super().__init__(name, settings, project, job, "ensemble")

    def config(self) -> Config:
        config = super().config()
        for step in config.ensemble_scheduling.step:
            if step.model_name not in self._members:
                problem = f'this ensemble has a step "{step.model_name}", which tritonpack does not package'
                fix = "use the templates in inflight_batcher_llm as the image has them"
                raise UsageError(problem, where=self.template().folder / CONFIG, fix=fix)
            step.model_name = self._members[step.model_name]
        return config

    def fingerprint(self) -> object:
        return format_config(self.config()).decode()

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        config = self.config()
        for step in config.ensemble_scheduling.step:
            step.model_version = built[step.model_name].version
        return self.draft_of(config, {}, built)
