"""Explicit Q/DQ pairs for INT8 and FP8, symmetric and placed where TensorRT fuses them."""

from collections.abc import Collection, Mapping

import ml_dtypes
import numpy as np
from onnx import NodeProto, helper

from tritonpack.model.arrays import Array
from tritonpack.model.precision.casting import Caster
from tritonpack.model.precision.extents import Extent
from tritonpack.model.precision.graph import FloatGraph

_TYPES = {"int8": (np.int8, 127), "fp8": (ml_dtypes.float8_e4m3fn, 448)}
_FEWEST_CHANNELS = 16
"""Tensor cores need this many. The layer that reads an image's three is also the one that suffers most."""
_LEAST_SCALE = 2**-22


def channel_axis(node: NodeProto, graph: FloatGraph) -> int | None:
    """The axis of the node's weights along which its output channels lie; None if it is not worth quantizing."""
    weights = graph.weights.get(node.input[1]) if len(node.input) > 1 else None
    if (
        weights is None
        or node.input[0] in graph.weights
        or weights.ndim < 2
        or min(weights.shape[:2]) < _FEWEST_CHANNELS
    ):
        return None
    transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    if node.op_type == "Conv" or (node.op_type == "Gemm" and transposed):
        return 0
    return 1 if node.op_type in ("Gemm", "MatMul") and weights.ndim == 2 else None


class Quantizer:
    """Adds to what a caster has built."""

    def __init__(
        self, graph: FloatGraph, caster: Caster, extents: Mapping[str, Extent], precision: str
    ) -> None:
        self._graph, self._caster, self._extents = graph, caster, extents
        self._type, self._largest = _TYPES[precision]
        self._nodes: list[NodeProto] = []
        self._done: set[str] = set()

    def quantize(self, chosen: Collection[str]) -> None:
        axes = {
            node.name: channel_axis(node, self._graph) for node in self._graph.nodes if node.name in chosen
        }
        convolved: set[str] = set()
        for node in self._caster.nodes:
            if (axis := axes.get(node.name)) is not None:
                node.input[:2] = self._pair(node.input[0]), self._pair(node.input[1], axis)
                convolved.update(node.output if node.op_type == "Conv" else ())
            elif node.op_type == "Add" and node.name in chosen and convolved.intersection(node.input):
                # With its shortcut quantized too, a residual sum fuses into the convolution.
                slot = int(node.input[0] in convolved)
                if node.input[slot] not in self._caster.weights:
                    node.input[slot] = self._pair(node.input[slot])
            self._nodes.append(node)
        self._caster.nodes = self._nodes

    def _pair(self, name: str, axis: int | None = None) -> str:
        result, caster = f"{name}/dequantized{axis or ''}", self._caster
        if result in self._done:
            return result
        self._done.add(result)
        scale, zero, packed = (f"{result}/{part}" for part in ("scale", "zero", "packed"))
        scales = np.maximum(
            self._magnitudes(caster.narrow.get(name, name), axis) / self._largest, _LEAST_SCALE
        )
        caster.weights[scale] = np.asarray(scales, np.float16 if name in caster.narrow else np.float32)
        caster.weights[zero] = np.zeros(np.shape(scales), self._type)
        if name in caster.narrow:
            caster.narrow |= {result: result, scale: scale}
        for operator, source, target in (
            ("QuantizeLinear", name, packed),
            ("DequantizeLinear", packed, result),
        ):
            self._nodes.append(helper.make_node(operator, [source, scale, zero], [target], target, axis=axis))
        return result

    def _magnitudes(self, name: str, axis: int | None) -> Array:
        if axis is None:
            return np.array(self._extents[name].size)
        channels = np.moveaxis(self._graph.weights[name], axis, 0)
        return np.asarray(np.abs(channels).reshape(len(channels), -1).max(axis=1))
