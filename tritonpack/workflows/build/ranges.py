"""The sizes that a model is built for: its batch limit, and a range for each other dynamic dimension."""

import json
import re
from dataclasses import dataclass

from tritonpack.errors import TritonpackError, UsageError, raise_all, suggest
from tritonpack.model.batching import DEFAULT_MAX_BATCH_SIZE, Obstacle, batch_dims, obstacle_in_signature
from tritonpack.model.signature import DimRange, Signature
from tritonpack.project.models import Model

USUAL_BATCH_SIZE = 8


@dataclass(frozen=True)
class Sizing:
    max_batch_size: int
    batching: str
    """How batching was proved, or why it is off."""
    ranges: dict[str, DimRange]
    batch_sizes: tuple[int, ...] = ()
    """Of a lone request, of the usual batch and of a full one."""


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False)


def example_range(dim: str, signature: Signature) -> tuple[int, int, int]:
    if dim in batch_dims(signature):
        return 1, 1, 8
    if "channel" in dim.lower():
        return 3, 3, 3
    is_in_an_image = any(
        len(tensor.dims) == 4 and dim in (tensor.shape or ())[2:] for tensor in signature.inputs
    )
    return (224, 224, 640) if is_in_an_image else (1, 128, 512)


def check_ranges(name: str, settings: Model, signature: Signature) -> None:
    """The mistakes that show before the model is run."""
    errors: list[TritonpackError] = [
        UsageError(
            f'models.{name}: the model has no dynamic dimension "{dim}"',
            fix=suggest(dim, signature.dynamic_dims),
        )
        for dim in settings.dims
        if dim not in signature.dynamic_dims
    ]
    inputs = {tensor.name: tensor for tensor in signature.inputs}
    for tensor, values in settings.shape_values.items():
        where = f"models.{name}.shape_values"
        if tensor not in inputs:
            errors.append(
                UsageError(f'{where}: the model has no input "{tensor}"', fix=suggest(tensor, inputs))
            )
        elif not values.holds(values.opt) or [len(values.opt)] != (inputs[tensor].dims or [1]):
            fix = "give min, opt and max one value for each element, with min <= opt <= max"
            errors.append(UsageError(f"{where}: these values do not fit {inputs[tensor]}", fix=fix))
    raise_all(errors)
    if settings.backend != "onnxruntime":
        might_batch = not obstacle_in_signature(Signature(inputs=signature.inputs, outputs=()), asked=True)
        batches = might_batch and settings.max_batch_size != 0
        _require_ranges(name, signature, {*settings.dims, *(batch_dims(signature) if batches else ())})


def obstacle_in_settings(settings: Model, signature: Signature) -> Obstacle | None:
    if settings.max_batch_size == 0:
        return Obstacle(reason="max_batch_size is 0")
    for dim in batch_dims(signature):
        if dim in settings.dims and settings.dims[dim].min > 1:
            return Obstacle(reason=f'the range of "{dim}" starts above 1', fix="start it at 1")
    return None


def decide_sizing(
    name: str, settings: Model, signature: Signature, obstacle: Obstacle | None, proof: str
) -> Sizing:
    if obstacle and settings.max_batch_size:
        problem = f"models.{name}: batches of {settings.max_batch_size} were asked for, but {obstacle.reason}"
        raise TritonpackError(problem, fix=obstacle.fix)
    if obstacle:
        if settings.backend != "onnxruntime":
            _require_ranges(name, signature, set(settings.dims), f"; batching is off: {obstacle.reason}")
        return Sizing(0, f"off: {obstacle.reason}", dict(settings.dims))
    stated = [settings.dims[dim] for dim in batch_dims(signature) if dim in settings.dims]
    limit = settings.max_batch_size or (stated[0].max if stated else DEFAULT_MAX_BATCH_SIZE)
    if any(sizes.max != limit for sizes in stated):
        problem = f"models.{name}: the batch axis has two limits, {limit} and {stated[-1].max}"
        raise UsageError(problem, fix="keep either max_batch_size or that dimension's range")
    batch = DimRange(min=1, opt=max(1, stated[0].opt) if stated else min(limit, USUAL_BATCH_SIZE), max=limit)
    return Sizing(
        limit,
        proof,
        settings.dims | dict.fromkeys(batch_dims(signature), batch),
        tuple(sorted({1, batch.opt, limit})),
    )


def _require_ranges(name: str, signature: Signature, ranged: set[str], why: str = "") -> None:
    errors: list[TritonpackError] = []
    for dim in (dim for dim in signature.dynamic_dims if dim not in ranged):
        tensor = next(tensor for tensor in signature.inputs if dim in (tensor.shape or ()))
        low, usual, high = example_range(dim, signature)
        line = f"dims.{toml_key(dim)} = {{ min = {low}, opt = {usual}, max = {high} }}"
        problem = f'models.{name}: input "{tensor.name}" has a dynamic dimension "{dim}" with no range{why}'
        errors.append(
            UsageError(problem, fix=f"add  {line}  or  --dim {dim}={low}:{usual}:{high}  with your own sizes")
        )
    raise_all(errors)
