"""Generate inputs that are valid for a graph. The same arguments always give the same values."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tritonpack.errors import UsageError
from tritonpack.model.arrays import Array, Arrays, encode_strings, numpy_type
from tritonpack.model.dtypes import FLOAT_TYPES
from tritonpack.model.signature import Tensor

Style = Literal["varied", "positive", "ones", "zeros"]
STYLES: tuple[Style, ...] = ("varied", "positive", "ones", "zeros")
"""From the values that test most to those that most graphs accept."""

_MOST_ELEMENTS = 2**30
_LIKELY_SIZES = (16, 224, 256, 3, 1)
_TEXTS = (
    "The night train reaches the coast at dawn.",
    "Wie spät ist es in Zürich?",
    "Fresh bread",
    "A longer sentence makes the rows of a batch differ in length, so that padding is put to the test too.",
    "7 lanterns, 12 oars",
)


@dataclass(frozen=True)
class Sampler:
    inputs: Sequence[Tensor]
    table_sizes: Mapping[str, int] = field(default_factory=dict)
    style: Style = "varied"

    def generate(self, sizes: Mapping[str, int], seed: int = 0) -> Arrays:
        """One request, with each dynamic dimension at its size in `sizes`."""
        for tensor in (one for one in self.inputs if math.prod(one.sized(sizes)) > _MOST_ELEMENTS):
            problem = f'"{tensor.name}" would have shape {list(tensor.sized(sizes))}, over {_MOST_ELEMENTS:,} values'
            raise UsageError(problem, fix="lower max_batch_size or the ranges")
        random = np.random.default_rng(seed)
        lengths = [
            sizes[dim] for tensor in self.inputs for dim in (tensor.shape or ())[1:] if isinstance(dim, str)
        ]
        arrays = {}
        for tensor in self.inputs:
            values = np.asarray(self._values(tensor, tensor.sized(sizes), min(lengths, default=1), random))
            is_text = tensor.dtype == "BYTES"
            arrays[tensor.name] = (
                encode_strings(values) if is_text else values.astype(numpy_type(tensor.dtype))
            )
        return arrays

    def _values(
        self, tensor: Tensor, shape: tuple[int, ...], length: int, random: np.random.Generator
    ) -> Array:
        if self.style in ("ones", "zeros"):
            return np.full(shape, int(self.style == "ones"))
        if tensor.dtype == "BYTES":
            if self.style == "positive":  # some graphs parse numbers out of their strings
                return random.integers(1, 10, shape)
            return np.resize(random.permutation(_TEXTS), shape)
        if tensor.name in self.table_sizes:
            rows = self.table_sizes[tensor.name]
            if tensor.dtype not in (*FLOAT_TYPES, "BOOL"):
                rows = min(rows, int(np.iinfo(numpy_type(tensor.dtype)).max))
            return random.integers(0, rows, shape)
        if "mask" in tensor.name.lower() and shape:
            return _padding_mask(shape, random)
        if tensor.dtype in FLOAT_TYPES:
            normal = self.style == "varied"
            return random.standard_normal(shape, np.float32) if normal else random.uniform(0.1, 0.9, shape)
        if re.search(r"(^|_)(len|lens|length|lengths)($|_)", tensor.name.lower()):
            return np.full(shape, length)
        low, high = {"BOOL": (0, 2), "UINT8": (1, 256)}.get(tensor.dtype, (1, 10))
        return random.integers(low, high if self.style == "varied" else min(high, 3), shape)


def likely_sizes(inputs: Sequence[Tensor], known: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Sizes worth trying for the dynamic dimensions that are not `known`, the likeliest first."""
    tried: list[dict[str, int]] = []
    for size in _LIKELY_SIZES:
        sizes = {
            dim: 3 if _looks_like_channels(tensor, axis) and size > 3 else size
            for tensor in inputs
            for axis, dim in enumerate(tensor.shape or ())
            if isinstance(dim, str)
        } | dict(known)
        largest = max((math.prod(tensor.sized(sizes)) for tensor in inputs), default=0)
        if sizes not in tried and (not tried or largest <= 2**24):
            tried.append(sizes)
            yield sizes


def _looks_like_channels(tensor: Tensor, axis: int) -> bool:
    shape = tensor.shape or ()
    return "channel" in str(shape[axis]).lower() or (len(shape) == 4 and axis == 1 and tensor.dims[3] < 0)


def _padding_mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Ones, then padding of up to half a row. The first row has none."""
    kept = random.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))
    kept.flat[:1] = shape[-1]
    return np.arange(shape[-1]) < kept
