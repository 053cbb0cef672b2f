"""Turn rank-0 inputs and outputs into `[1]`: no config can describe them in a TensorRT engine."""

import numpy as np
from onnx import GraphProto, ModelProto, helper, numpy_helper

from tritonpack.model.signature import Signature


def lift_scalars(model: ModelProto, signature: Signature) -> None:
    graph = model.graph
    scalars = {tensor.name for tensor in signature.tensors if tensor.shape == ()}
    if not scalars:
        return
    inner = {name: f"{name}/scalar" for name in scalars}
    rename_tensors(graph, inner)
    graph.initializer.extend(
        numpy_helper.from_array(np.ones(rank, np.int64), f"tritonpack/rank_{rank}") for rank in (0, 1)
    )
    for value in (*graph.input, *graph.output):
        if value.name in scalars:
            value.type.tensor_type.shape.dim.add(dim_value=1)
    for name in (value.name for value in graph.input if value.name in scalars):
        graph.node.insert(0, helper.make_node("Reshape", [name, "tritonpack/rank_0"], [inner[name]]))
    for name in (value.name for value in graph.output if value.name in scalars):
        graph.node.append(helper.make_node("Reshape", [inner[name], "tritonpack/rank_1"], [name]))


def rename_tensors(graph: GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename_tensors(attribute.g, names)
    for value in graph.value_info:
        value.name = names.get(value.name, value.name)
