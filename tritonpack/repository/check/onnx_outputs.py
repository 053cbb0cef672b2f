"""The output shapes that onnxruntime will report, worked out without loading any weights.

It infers shapes when it loads a model, so it may know a size that the file leaves open.
"""

from collections.abc import Collection
from typing import NamedTuple

from onnx import ModelProto, shape_inference

from tritonpack.model.onnx_file import OnnxFile
from tritonpack.model.signature import Dim, Tensor


class Reported(NamedTuple):
    tensor: Tensor
    doubtful_axes: frozenset[int] = frozenset()
    """Dynamic as far as is known here, though onnxruntime might find them fixed."""
    inferred_axes: frozenset[int] = frozenset()
    """Fixed by onnx's inference and not by the file. For a few operators, onnxruntime's own finds less."""


def reported_outputs(onnx: OnnxFile, *, thorough: bool) -> dict[str, Reported]:
    """Unless `thorough`, a file whose outputs have only its inputs' dynamic dims is taken at its word."""
    free, outputs = onnx.signature.dynamic_dims, onnx.signature.outputs
    plain = all(
        tensor.shape is not None and all(isinstance(dim, int) or dim in free for dim in tensor.shape)
        for tensor in outputs
    )
    inferred = {} if plain and not thorough else _inferred_shapes(onnx)
    return {tensor.name: _merge(tensor, inferred.get(tensor.name), free) for tensor in outputs}


def overridable_inputs(onnx: OnnxFile) -> tuple[Tensor, ...]:
    """Before IR version 4 every initializer is listed as an input, and none can be overridden."""
    return onnx.overridable_inputs if onnx.skeleton.ir_version >= 4 else ()


def _inferred_shapes(onnx: OnnxFile) -> dict[str, tuple[Dim, ...] | None]:
    """What follows from the inputs alone, whatever the file says of its other tensors."""
    bare = ModelProto()
    bare.CopyFrom(onnx.skeleton)
    del bare.graph.value_info[:]
    for output in bare.graph.output:
        output.type.tensor_type.ClearField("shape")
    overridable = {tensor.name for tensor in overridable_inputs(onnx)}
    for index in reversed(range(len(bare.graph.initializer))):
        if bare.graph.initializer[index].name in overridable:
            del bare.graph.initializer[index]
    try:
        inferred = OnnxFile(onnx.path, shape_inference.infer_shapes(bare)).signature
    except Exception:  # onnx's C++ errors share no base class
        return {}
    return {tensor.name: tensor.shape for tensor in inferred.outputs}


def _merge(declared: Tensor, inferred: tuple[Dim, ...] | None, free: Collection[str]) -> Reported:
    shape = inferred if declared.shape is None else declared.shape
    if shape is None:
        return Reported(declared)
    if inferred is None or len(inferred) != len(shape):
        inferred = ("",) * len(shape)
    merged = tuple(
        found if isinstance(found, int) and not isinstance(said, int) else said
        for said, found in zip(shape, inferred, strict=True)
    )
    doubtful = (
        axis for axis, dim in enumerate(merged) if isinstance(dim, str) and inferred[axis] not in free
    )
    refined = (axis for axis, dim in enumerate(merged) if declared.shape is None or dim != shape[axis])
    return Reported(declared.model_copy(update={"shape": merged}), frozenset(doubtful), frozenset(refined))
