"""One language model of a project: its source and its limits, which every step takes from here."""

import shlex
from pathlib import Path

from tritonpack.errors import UsageError, raise_all
from tritonpack.model.language_model import Limits, read_language_model
from tritonpack.project.llm import Llm
from tritonpack.project.models import Model
from tritonpack.workflows.build.llm_sources import LlmSource

_FOR_OTHER_MODELS = {
    "sha256",
    "dims",
    "shape_values",
    "plugins",
    "samples",
    "expected",
    "tolerance",
    "labels",
}


class LlmJob:
    def __init__(self, name: str, settings: Model) -> None:
        self.name, self.keys = name, settings.llm or Llm()
        if foreign := sorted(_FOR_OTHER_MODELS & settings.model_fields_set):
            raise UsageError(
                f"models.{name}: {', '.join(foreign)}: not for a language model", fix="delete it"
            )
        self.source = LlmSource.open(str(settings.source))
        self.tokenizer = LlmSource.open(self.keys.tokenizer) if self.keys.tokenizer else self.source
        self.model = read_language_model(self.source.folder)
        self.has_engine = bool(self.model.engine or self.keys.quantization)
        chosen = self.keys.model_dump(include=set(Limits.model_fields))
        if settings.max_batch_size is not None:
            if not settings.max_batch_size or self.keys.max_batch_size:
                raise self._mistake("max_batch_size", "it must be set once, and to 1 or more", "correct it")
            chosen["max_batch_size"] = settings.max_batch_size
        self.limits = self.model.limits(**chosen)
        raise_all(self._layout_mistakes() + (self._engine_mistakes() or self._model_mistakes()))

    def download_commands(self) -> list[str]:
        return [
            shlex.join(["hf", "download", source.repository, "--revision", source.folder.name])
            for source in dict.fromkeys([self.source, self.tokenizer])
            if source.repository
        ]

    def serve_command(self, folder: Path) -> str:
        """Serves the same model with the same limits, without Triton."""
        flags = {
            "backend": "tensorrt" if self.has_engine else "pytorch",
            **({"tokenizer": self.tokenizer.folder} if self.has_engine or self.keys.tokenizer else {}),
            **self.size_flags(),
            **self.parallel_flags(),
            "kv_cache_free_gpu_memory_fraction": self.limits.kv_cache_fraction,
        }
        return shlex.join(["trtllm-serve", str(folder.absolute()), *as_flags(flags)])

    def size_flags(self) -> dict[str, object]:
        return self.limits.model_dump(include={"max_seq_len", "max_batch_size", "max_num_tokens"})

    def parallel_flags(self) -> dict[str, object]:
        return {"tp_size": self.limits.tensor_parallel_size, "pp_size": self.limits.pipeline_parallel_size}

    def _mistake(self, key: str, problem: str, fix: str) -> UsageError:
        return UsageError(f"models.{self.name}.llm.{key}: {problem}", fix=fix)

    def _layout_mistakes(self) -> list[UsageError]:
        keys, mistakes = self.keys, []
        if self.has_engine and keys.options:
            fix = f"set the engine's parameters under [models.{self.name}.triton]"
            mistakes.append(self._mistake("options", "an engine has no model.yaml", fix))
        if not self.has_engine and keys.kv_cache_dtype == "int8":
            mistakes.append(self._mistake("kv_cache_dtype", "only an engine has an INT8 cache", 'use "fp8"'))
        if self.model.engine and not keys.tokenizer:
            fix = 'add a line such as  tokenizer = "hf://owner/name"'
            mistakes.append(self._mistake("tokenizer", "an engine folder holds no tokenizer", fix))
        if self.model.engine and keys.quantization:
            fix = "delete it, or make the Hugging Face model the source"
            mistakes.append(self._mistake("quantization", "this engine is already built", fix))
        return mistakes

    def _engine_mistakes(self) -> list[UsageError]:
        if not (engine := self.model.engine):
            return []
        if not engine.paged:
            problem = f"models.{self.name}: this engine has no paged KV cache, which in-flight batching needs"
            return [UsageError(problem, where=self.source.folder, fix="build it with --kv_cache_type paged")]
        fix = "delete the key: an engine's limits are fixed when it is built"
        return [
            self._mistake(key, f"it is {getattr(self.limits, key)}, but the engine has {built}", fix)
            for key, built in engine.limits
            if key != "kv_cache_fraction" and getattr(self.limits, key) != built
        ]

    def _model_mistakes(self) -> list[UsageError]:
        shape, limits, mistakes = self.model.architecture, self.limits, []
        if not self.model.engine and shape.positions and limits.max_seq_len > shape.positions:
            problem = f"it is {limits.max_seq_len}, but the model has {shape.positions} positions"
            fix = "lower it; if RoPE scaling extends the model, raise max_position_embeddings in config.json"
            mistakes.append(self._mistake("max_seq_len", problem, fix))
        if shape.heads % limits.tensor_parallel_size:
            problem = f"{shape.heads} attention heads cannot be split {limits.tensor_parallel_size} ways"
            mistakes.append(self._mistake("tensor_parallel_size", problem, f"use a divisor of {shape.heads}"))
        if limits.pipeline_parallel_size > shape.layers:
            problem = f"the model has only {shape.layers} layers"
            mistakes.append(self._mistake("pipeline_parallel_size", problem, "lower it"))
        return mistakes


def as_flags(values: dict[str, object]) -> list[str]:
    """Paths are absolute, so that none can be taken for a flag."""
    return [
        word
        for name, value in values.items()
        if value is not None
        for word in (f"--{name}", str(value.absolute() if isinstance(value, Path) else value))
    ]
