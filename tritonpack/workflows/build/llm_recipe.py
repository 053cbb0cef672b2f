"""A Hugging Face model in the `llmapi` layout, and what the recipes of language models share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cached_property
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.progress import Progress
from tritonpack.project.models import Model
from tritonpack.repository.config import Config, format_config
from tritonpack.repository.llm.layouts import MODEL_YAML, WEIGHTS, model_yaml
from tritonpack.repository.llm.server_files import Template
from tritonpack.repository.manifest import Parity
from tritonpack.repository.writer import Draft, Files
from tritonpack.workflows.build.llm_job import LlmJob
from tritonpack.workflows.build.llm_sources import MODEL_FILES, TOKENIZER_FILES, digests, require_weights
from tritonpack.workflows.build.recipe import Built, Recipe, Run


class LlmRecipe(Recipe):
    def __init__(self, name: str, settings: Model, project: str | None, job: LlmJob) -> None:
        super().__init__(name, settings, project)
        self.job = job

    def reference(self, built: Mapping[str, Built], progress: Progress) -> AbstractContextManager[Run]:
        raise TritonpackError(f'"{self.name}" is a language model, which has no reference answers')

    def draft_of(self, config: Config, files: Files, built: Mapping[str, Built]) -> Draft:
        config.name = self.name
        manifest = self.manifest(
            built,
            kind="tensorrt-llm",
            precision=self.job.keys.quantization,
            batching=f"in flight, up to {self.job.limits.max_batch_size} sequences",
            parity=Parity(outcome="not run", detail="smoke checks that it generates text"),
        )
        return Draft(self.customise(config)[0], manifest, files)


class LlmApiRecipe(LlmRecipe):
    def __init__(self, name: str, settings: Model, project: str | None, job: LlmJob) -> None:
        super().__init__(name, settings, project, job)
        self._yaml = model_yaml(
            job.limits, job.keys.streaming, job.keys.options, f"models.{name}.llm.options"
        )
        if job.keys.server_files:
            _ = self._server

    @cached_property
    def _server(self) -> tuple[Config, dict[str, Path]]:
        template = Template.find(self.job.keys.server_files, "llmapi", "tensorrt_llm")
        return template.fill({}), template.code(must_mention="LLM_CONFIG_PATH")

    def fingerprint(self) -> object:
        config, code = self._server
        return [
            format_config(config).decode(),
            digests(code),
            self._yaml.decode(),
            self.job.source.fingerprint(MODEL_FILES),
            self.job.tokenizer.fingerprint(TOKENIZER_FILES),
        ]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        config, code = self._server
        tokenizer = self.job.tokenizer.tokenizer_files(progress)
        weights = self.job.source.files(MODEL_FILES, progress)
        require_weights(self.job.model)
        of_the_model = ("config.json", "generation_config.json", "model.safetensors.index.json")
        weights |= {name: path for name, path in tokenizer.items() if name not in of_the_model}
        files: Files = {**code, MODEL_YAML: self._yaml, **inside(WEIGHTS, weights)}
        return self.draft_of(deepcopy(config), files, built)

    def commands(self) -> list[str]:
        return [*self.job.download_commands(), self.job.serve_command(self.job.source.folder)]


def inside(folder: str, files: Mapping[str, Path]) -> dict[str, Path]:
    return {f"{folder}/{name}": path for name, path in files.items()}
