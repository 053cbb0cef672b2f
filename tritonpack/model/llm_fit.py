"""Whether a language model and its KV cache fit a GPU. All sizes are bytes on one GPU.

The three constants come from one published measurement, which docs/language-models.md sets out.
"""

from bisect import bisect_left
from contextlib import suppress

from pydantic import ByteSize, TypeAdapter

from tritonpack.errors import UsageError
from tritonpack.model.language_model import LanguageModel, Limits
from tritonpack.records import Record

MIB = 2**20
RUNTIME_BYTES = 210 * MIB
_FIXED_ACTIVATIONS = 34 * MIB
_ACTIVATION_BYTES_PER_VALUE = 1.932
_BLOCK_TOKENS = 32
"""The cache is handed out in blocks of this many tokens."""


class Fit(Record):
    gpu_memory: int
    activations: int
    runtime: int
    room: int
    """What the weights, the activations and the runtime leave. The cache takes its fraction of this."""
    kv_cache_tokens: int
    sequences: int
    longest_sequence: int
    """The greatest `max_seq_len`, up to the chosen one, at which one sequence fits; 0 if there is none."""


class Footprint(Record):
    limits: Limits
    kv_cache_bytes_per_token: int
    weights: int
    weights_from: str
    fit: Fit | None = None


def estimate_footprint(model: LanguageModel, limits: Limits, gpu_memory: int | None = None) -> Footprint:
    return Footprint(
        limits=limits,
        kv_cache_bytes_per_token=_bytes_per_token(model, limits),
        weights=(weights := _weights(model, limits)),
        weights_from="the files' sizes" if model.weight_files() else "config.json, so an estimate",
        fit=None if gpu_memory is None else _fit(model, limits, weights, gpu_memory),
    )


def parse_gpu_memory(size: int | str | None) -> int | None:
    """Bytes, from a number of them or from text such as "24GiB"."""
    if size is None:
        return None
    with suppress(ValueError, OverflowError):
        if (count := TypeAdapter(ByteSize).validate_python(size)) >= MIB:
            return int(count)
    raise UsageError(f'"{size}" is not the size of a GPU\'s memory', fix="write it with a unit, as in 24GiB")


def in_mib(size: int) -> str:
    return f"{size / MIB:,.0f} MiB"


def _bytes_per_token(model: LanguageModel, limits: Limits) -> int:
    layers = -(-model.architecture.layers // limits.pipeline_parallel_size)
    usual = 4 if model.engine and model.architecture.dtype == "float32" else 2
    value_bytes = 1 if limits.kv_cache_dtype in ("fp8", "int8") else usual
    return layers * model.architecture.cached_values(limits.tensor_parallel_size) * value_bytes


def _weights(model: LanguageModel, limits: Limits) -> int:
    shape, sizes = model.architecture, [file.stat().st_size for file in model.weight_files()]
    if sizes and model.engine:
        return max(sizes)
    if sizes:  # TensorRT-LLM loads FP32 weights as 16-bit ones
        return sum(sizes) // (2 if shape.dtype == "float32" else 1) // limits.gpus
    embeddings = shape.vocab_size * shape.width * (1 if shape.tie_word_embeddings else 2)
    return int(shape.layer_parameters * model.weight_bits / 8 + 2 * embeddings) // limits.gpus


def _fit(model: LanguageModel, limits: Limits, weights: int, gpu_memory: int) -> Fit:
    shape = model.architecture
    values = shape.width + 3 * shape.inner_width / limits.tensor_parallel_size

    def activations(tokens: int) -> int:
        return _FIXED_ACTIVATIONS + int(tokens * values * _ACTIVATION_BYTES_PER_VALUE)

    def room(tokens: int) -> int:
        return max(0, gpu_memory - weights - RUNTIME_BYTES - activations(tokens))

    def cache_tokens(tokens: int) -> int:
        return int(room(tokens) * limits.kv_cache_fraction / max(1, _bytes_per_token(model, limits)))

    def too_long(length: int) -> bool:
        return cache_tokens(min(length, limits.max_num_tokens)) < length

    blocks = cache_tokens(limits.max_num_tokens) // _BLOCK_TOKENS
    sequences = blocks // -(-limits.max_seq_len // _BLOCK_TOKENS)
    lengths = range(_BLOCK_TOKENS, limits.max_seq_len + 1, _BLOCK_TOKENS)
    shorter = _BLOCK_TOKENS * bisect_left(lengths, True, key=too_long)
    return Fit(
        gpu_memory=gpu_memory,
        activations=activations(limits.max_num_tokens),
        runtime=RUNTIME_BYTES,
        room=room(limits.max_num_tokens),
        kv_cache_tokens=blocks * _BLOCK_TOKENS,
        sequences=sequences,
        longest_sequence=limits.max_seq_len if sequences else shorter,
    )
