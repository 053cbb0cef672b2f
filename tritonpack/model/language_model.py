"""A language model as its `config.json` describes it: a Hugging Face model, or a TensorRT-LLM engine."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, Field, PositiveInt, ValidationError

from tritonpack.errors import TritonpackError
from tritonpack.files import read_text
from tritonpack.records import Record

LLM_CONFIG = "config.json"
DEFAULT_MAX_SEQ_LEN = 8192
_SCALE_BITS = 0.14
"""What the scales and zero points of groups of 128 add to each quantized weight."""


def _named(*names: str) -> Any:
    return Field(validation_alias=AliasChoices(*names))


class Limits(Record):
    """What a model is served with."""

    max_seq_len: PositiveInt
    max_num_tokens: PositiveInt
    max_batch_size: PositiveInt = 64
    tensor_parallel_size: PositiveInt = 1
    pipeline_parallel_size: PositiveInt = 1
    kv_cache_fraction: float = Field(0.9, gt=0, le=1)
    kv_cache_dtype: str | None = None

    @property
    def gpus(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size


class Architecture(Record):
    layers: Annotated[PositiveInt, _named("num_hidden_layers", "n_layer", "num_layers")]
    width: Annotated[PositiveInt, _named("hidden_size", "n_embd")]
    heads: Annotated[PositiveInt, _named("num_attention_heads", "n_head")]
    kv_heads: Annotated[PositiveInt | None, _named("num_key_value_heads", "num_kv_heads")] = None
    head_size: Annotated[PositiveInt | None, _named("head_size", "head_dim")] = None
    mlp_width: Annotated[PositiveInt | None, _named("intermediate_size", "n_inner", "ffn_dim")] = None
    positions: Annotated[PositiveInt | None, _named("max_position_embeddings", "n_positions")] = None
    experts: Annotated[int, _named("num_local_experts", "num_experts", "n_routed_experts")] = 1
    expert_width: Annotated[int | None, _named("moe_intermediate_size")] = None
    activation: Annotated[str, _named("hidden_act", "hidden_activation", "activation_function")] = "silu"
    dtype: Annotated[str, _named("dtype", "torch_dtype")] = "float16"
    vocab_size: int = 0
    tie_word_embeddings: bool = True
    multi_query: bool = False
    kv_lora_rank: int = 0
    qk_rope_head_dim: int = 0

    def cached_values(self, shards: int = 1) -> int:
        """For one token in one layer. A KV head is never split, and latent attention is not split at all."""
        if self.kv_lora_rank:
            return self.kv_lora_rank + self.qk_rope_head_dim
        kv_heads = self.kv_heads or (1 if self.multi_query else self.heads)
        return 2 * -(-kv_heads // shards) * self._head_size

    @property
    def inner_width(self) -> int:
        return self.mlp_width or 4 * self.width

    @property
    def layer_parameters(self) -> int:
        matrices = 2 if self.activation in ("gelu", "gelu_new", "relu") else 3
        mlp = matrices * max(self.experts, 1) * (self.expert_width or self.inner_width)
        return self.layers * self.width * (2 * self.heads * self._head_size + self.cached_values() + mlp)

    @property
    def _head_size(self) -> int:
        return self.head_size or self.width // self.heads


class Engine(Record):
    version: str
    limits: Limits
    logits_dtype: str
    max_beam_width: PositiveInt
    paged: bool


class LanguageModel(Record):
    folder: Path
    architecture: Architecture
    weight_bits: float = 16
    engine: Engine | None = None

    def limits(self, **chosen: object) -> Limits:
        """The values chosen, and for the rest the engine's own or the defaults."""
        given = {key: value for key, value in chosen.items() if value is not None}
        if self.engine:
            return Limits.model_validate(self.engine.limits.model_dump() | given)
        longest = min(self.architecture.positions or DEFAULT_MAX_SEQ_LEN, DEFAULT_MAX_SEQ_LEN)
        length = given.get("max_seq_len", longest)
        return Limits.model_validate({"max_seq_len": length, "max_num_tokens": length} | given)

    def weight_files(self) -> list[Path]:
        """Mistral's folders hold the same weights twice, once as `consolidated`."""
        files = sorted(self.folder.glob("rank*.engine" if self.engine else "*.safetensors"))
        return [file for file in files if not file.name.startswith("consolidated")]


def read_language_model(folder: Path) -> LanguageModel:
    with reading_settings(folder / LLM_CONFIG):
        config = json.loads(read_text(folder / LLM_CONFIG))
        if "pretrained_config" in config:
            return _engine(folder, config)
        config |= config.get("text_config") or {}
        return LanguageModel(
            folder=folder,
            architecture=_architecture(config),
            weight_bits=_weight_bits(config.get("quantization_config") or {}),
        )


@contextmanager
def reading_settings(path: Path) -> Iterator[None]:
    """Turns whatever a file of the wrong form raises into an error that names the file."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        fault = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            fault = "; ".join(f"{one['loc'][0]}: {one['msg'].lower()}" for one in error.errors())
        problem = f"this does not describe a decoder-only language model: {fault}"
        fix = "name a Hugging Face model that generates text, or a folder that trtllm-build wrote"
        raise TritonpackError(problem, where=path, fix=fix) from error


def _architecture(config: dict[str, Any]) -> Architecture:
    return Architecture.model_validate({key: value for key, value in config.items() if value is not None})


def _engine(folder: Path, config: dict[str, Any]) -> LanguageModel:
    model, build = config["pretrained_config"], config["build_config"]
    mapping, quantization = model.get("mapping") or {}, model.get("quantization") or {}
    architecture = _architecture({"tie_word_embeddings": False} | model)
    length = build.get("max_seq_len") or architecture.positions
    limits = {
        "max_seq_len": length,
        "max_num_tokens": build.get("max_num_tokens") or length,
        "max_batch_size": build["max_batch_size"],
        "tensor_parallel_size": mapping.get("tp_size", 1),
        "pipeline_parallel_size": mapping.get("pp_size", 1),
        "kv_cache_dtype": (quantization.get("kv_cache_quant_algo") or "").lower() or None,
    }
    engine = Engine(
        version=config["version"],
        limits=Limits.model_validate(limits),
        logits_dtype=model.get("logits_dtype", "float32"),
        max_beam_width=build.get("max_beam_width", 1),
        paged="paged" in str(build.get("kv_cache_type") or "paged").lower(),
    )
    return LanguageModel(
        folder=folder, architecture=architecture, weight_bits=_weight_bits(quantization), engine=engine
    )


def _weight_bits(quantization: dict[str, Any]) -> float:
    """Methods have names such as W4A16_AWQ, NVFP4 and fp8, whose first number is the weights' size."""
    groups = (quantization.get("config_groups") or {}).values()  # compressed-tensors
    hints = [
        *((group.get("weights") or {}).get("num_bits") for group in groups),
        *(key for key in ("load_in_4bit", "load_in_8bit") if quantization.get(key)),
        *map(quantization.get, ("bits", "quant_algo", "quant_method")),
    ]
    bits = re.search(r"\d+", " ".join(map(str, hints)))
    return int(bits[0]) + _SCALE_BITS if bits else 16
