"""Whether requests may share a batch: the signature must allow it, and a trial must show it."""

import re
from collections.abc import Callable, Sequence

from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Arrays, count_rows, rows
from tritonpack.model.compare import compare, fine_parts, output_scales
from tritonpack.model.signature import Signature
from tritonpack.model.tolerance import Criteria
from tritonpack.records import Record

DEFAULT_MAX_BATCH_SIZE = 32
TRIAL_SIZES = (2, 5)
PROVED = "proved: different samples give the same answers together as alone"

_EXPORT_AGAIN = (
    "export the model again with a dynamic first axis (in torch.onnx.export, dynamic_shapes or dynamic_axes), "
    "or leave max_batch_size out"
)


class Obstacle(Record):
    reason: str
    fix: str = "leave max_batch_size out, or change the model so that each row stands alone"


def batch_dims(signature: Signature) -> list[str]:
    """The names that the inputs give to their first axis."""
    firsts = (tensor.shape[0] for tensor in signature.inputs if tensor.shape)
    return list(dict.fromkeys(dim for dim in firsts if isinstance(dim, str)))


def obstacle_in_signature(signature: Signature, *, asked: bool) -> Obstacle | None:
    for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
        for tensor in tensors:
            if not tensor.shape or tensor.is_shape_tensor:
                return Obstacle(reason=f"{role} {tensor} has no batch axis")
            if tensor.dims[0] > 1 and len(tensor.dims) == 1 and batch_dims(signature):
                return Obstacle(reason=f"{role} {tensor} has no batch axis")
            if isinstance(tensor.shape[0], int):
                reason = f"the export fixed the first axis of {role} {tensor} at {tensor.shape[0]}"
                return Obstacle(reason=reason, fix=_EXPORT_AGAIN)
    names = batch_dims(signature)
    for tensor in signature.inputs:
        if set(names) & set((tensor.shape or ())[1:]):
            return Obstacle(reason=f"input {tensor} uses the batch dimension on another axis")
    inputs = "|".join(re.escape(tensor.name) for tensor in signature.inputs)
    chosen = [
        name for name in names if not re.fullmatch(rf"unk__\d+|({inputs})(_dynamic_axes|_dim)?_\d", name)
    ]
    if len(chosen) > 1 and not asked:
        reason = f"the inputs' first axes are different dimensions ({', '.join(chosen)}); "
        return Obstacle(reason=reason + "set max_batch_size if they are one")
    return None


def obstacle_in_behaviour(
    run: Callable[[Arrays], Arrays], pools: Sequence[Arrays], share: float, joined: Sequence[str] = ()
) -> Obstacle | None:
    """Run the rows of each pool alone, then together in batches of two sizes."""
    for pool in pools:
        count = min(count_rows(pool), max(TRIAL_SIZES))
        try:
            alone = [run(rows(pool, row, row + 1)) for row in range(count)]
            criteria = Criteria(
                share=share, scales=output_scales(alone), fine_parts=fine_parts(alone, joined), rounds=True
            )
            for size in sorted({min(size, count) for size in TRIAL_SIZES}):
                together = run(rows(pool, count - size, count))
                if obstacle := _difference(together, alone[count - size :], criteria):
                    return obstacle
        except TritonpackError as error:
            return Obstacle(reason=f"the model does not run at every batch size: {error.problem}")
    return None


def _difference(together: Arrays, alone: list[Arrays], criteria: Criteria) -> Obstacle | None:
    for name, array in together.items():
        for size, shape in [(len(alone), array.shape), *((1, answer[name].shape) for answer in alone)]:
            if shape[:1] != (size,):
                reason = f'output "{name}" has shape {list(shape)} for a batch of {size}'
                return Obstacle(reason=f"{reason}, so its first axis is not the batch")
    for row, answer in enumerate(alone):
        if mismatches := compare(rows(together, row, row + 1), answer, criteria).mismatches:
            context = f"row {row} of a batch of {len(alone)} is answered otherwise than alone"
            return Obstacle(reason=f"{context}: {mismatches[0]}")
    return None
