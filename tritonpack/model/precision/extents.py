"""How large each FP32 tensor of a graph gets on sample inputs."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from tritonpack.model.arrays import Arrays
from tritonpack.model.graph_files import save_whole
from tritonpack.model.precision.graph import FloatGraph
from tritonpack.model.session import Session


class Extent(NamedTuple):
    low: float = 0
    high: float = 0

    @property
    def size(self) -> float:
        return max(-self.low, self.high)


def weight_extents(graph: FloatGraph) -> dict[str, Extent]:
    """Infinities are left out: every precision has them."""
    finite = {name: array[np.isfinite(array)] for name, array in graph.weights.items()}
    return {
        name: Extent(float(one.min(initial=0)), float(one.max(initial=0))) for name, one in finite.items()
    }


def measure_extents(graph: FloatGraph, requests: Iterable[Arrays], scratch: Path) -> dict[str, Extent]:
    """The graph reduces each tensor as it is made, so that none has to be kept."""
    names = sorted(graph.floats - graph.weights.keys())
    probes = [
        helper.make_node(operator, [name], [f"{name}/{operator}"], keepdims=0)
        for name in names
        for operator in ("ReduceMin", "ReduceMax")
    ]
    model = graph.assemble([*graph.nodes, *probes], graph.weights)
    model.graph.output.extend(
        helper.make_tensor_value_info(one.output[0], TensorProto.FLOAT, []) for one in probes
    )
    session = Session(save_whole(model, scratch / "probed.onnx"), optimize=False)
    extents = dict.fromkeys(names, Extent())
    for inputs in requests:
        outputs = session.run(inputs)
        for name, known in extents.items():
            low, high = (
                float(np.nan_to_num(outputs[f"{name}/Reduce{end}"], posinf=0, neginf=0))
                for end in ("Min", "Max")
            )
            extents[name] = Extent(min(known.low, low), max(known.high, high))
    return extents
