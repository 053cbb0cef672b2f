"""Where each limit goes in the `llmapi` and engine layouts, and reading it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import read_text
from tritonpack.model.language_model import (
    LLM_CONFIG,
    Engine,
    LanguageModel,
    Limits,
    read_language_model,
    reading_settings,
)
from tritonpack.paths import is_file
from tritonpack.repository.layout import ModelFolder
from tritonpack.repository.llm.server_files import OWN_FOLDER

MODEL_YAML = "model.yaml"
WEIGHTS, ENGINE, TOKENIZER = "weights", "engine", "tokenizer"
_CACHE_KEYS = {"kv_cache_fraction": "free_gpu_memory_fraction", "kv_cache_dtype": "dtype"}
_PLAIN_KEYS = [key for key in Limits.model_fields if key not in _CACHE_KEYS]
_TYPES = {"float32": "TYPE_FP32", "float16": "TYPE_FP16", "bfloat16": "TYPE_BF16"}


def model_yaml(limits: Limits, streaming: bool, options: Mapping[str, Any], where: str) -> bytes:
    values = limits.model_dump(exclude_none=True)
    ours = {
        "model": OWN_FOLDER + WEIGHTS,
        "backend": "pytorch",
        **{key: values[key] for key in _PLAIN_KEYS},
        "kv_cache_config": {name: values[key] for key, name in _CACHE_KEYS.items() if key in values},
        "triton_config": {"max_batch_size": 0, "decoupled": streaming},
    }
    return yaml.safe_dump(_with_options(ours, options, where), sort_keys=False).encode()


def _with_options(ours: dict[str, Any], options: Mapping[str, Any], where: str) -> dict[str, Any]:
    merged = dict(ours)
    for key, value in sorted(options.items()):
        if isinstance(value, dict) and isinstance(ours.get(key), dict):
            value = _with_options(ours[key], value, f"{where}.{key}")
        elif key in ours:
            fix = "use its key in the `llm` table, which docs/language-models.md lists"
            raise UsageError(f"{where}.{key}: tritonpack sets this argument itself", fix=fix)
        merged[key] = value
    return merged


def template_values(limits: Limits, engine: Engine | None, streaming: bool) -> dict[str, object]:
    """The Python runtime, because the C++ one can only be given an absolute path.

    `engine` is None for one that is yet to be built, with the tools' defaults.
    """
    return {
        "triton_backend": "python",
        "triton_max_batch_size": limits.max_batch_size,
        "decoupled_mode": str(streaming).lower(),
        "batching_strategy": "inflight_fused_batching",
        "max_beam_width": engine.max_beam_width if engine else 1,
        "kv_cache_free_gpu_mem_fraction": limits.kv_cache_fraction,
        "exclude_input_in_output": "true",
        "add_special_tokens": "true",
        "skip_special_tokens": "true",
        "max_queue_delay_microseconds": 0,
        "max_queue_size": 0,
        "preprocessing_instance_count": 1,
        "postprocessing_instance_count": 1,
        "logits_datatype": _TYPES.get(engine.logits_dtype if engine else "", "TYPE_FP32"),
        "encoder_input_features_data_type": "TYPE_FP16",
        "prompt_embedding_table_data_type": "TYPE_FP16",
    }


class WeightsElsewhereError(TritonpackError):
    """The model names weights that are not on this machine."""


def read_served(model: ModelFolder, version: int) -> tuple[LanguageModel, Limits] | None:
    """The language model that a version serves, whoever packaged it. None for any other model."""
    folder = model.path / str(version)
    parameters = {key: value.string_value for key, value in model.config.parameters.items()}
    if "gpt_model_type" in parameters:
        served = _read_at(parameters.get("gpt_model_path", ""), folder)
        fraction = parameters.get("kv_cache_free_gpu_mem_fraction", "")
        is_unset = not fraction or fraction.startswith("${")
        with reading_settings(model.path):
            return served, served.limits(kv_cache_fraction=None if is_unset else fraction)
    if not is_file(folder / MODEL_YAML):
        return None
    with reading_settings(folder / MODEL_YAML):
        arguments = _read_yaml(folder / MODEL_YAML)
        if not isinstance(arguments, dict) or "triton_config" not in arguments:
            return None
        served, cache = _read_at(arguments["model"], folder), arguments.get("kv_cache_config") or {}
        chosen = {key: arguments.get(key) for key in _PLAIN_KEYS}
        return served, served.limits(**chosen, **{key: cache.get(name) for key, name in _CACHE_KEYS.items()})


def _read_yaml(path: Path) -> object:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        problem = f"this is not valid YAML: {' '.join(str(error).split())}"
        raise TritonpackError(problem, where=path, fix="correct that line") from error


def _read_at(location: str, version: Path) -> LanguageModel:
    folder = version / location.removeprefix(OWN_FOLDER)
    if not location.startswith(OWN_FOLDER) and not is_file(folder / LLM_CONFIG):
        fix = "run  tritonpack inspect --gpu-memory  on that model itself"
        raise WeightsElsewhereError(f'its weights are at "{location}", not here', where=version, fix=fix)
    return read_language_model(folder)
