"""What a graph does with its inputs, as far as it limits their values or makes its outputs random."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnx import NodeProto, helper

from tritonpack.model.onnx_file import OnnxFile

# Operators whose output holds the values of their first input (of any input, for Concat).
_REARRANGING = {
    *("Cast", "CastLike", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_LOOKUPS = {"Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "ScatterElements", "ScatterND"}
_CONVERTING = {"Cast", "DequantizeLinear", "Identity"}
_RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
_UNKNOWN_TABLE = 2


def table_sizes(model: OnnxFile) -> dict[str, int]:
    """For each input that indexes tables, the number of rows in the smallest."""
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    for node in model.nodes:
        for name in node.input:
            readers[name].append(node)
    shapes = _static_shapes(model)
    sizes = {}
    for tensor in model.signature.inputs:
        if found := [_table_size(node, shapes) for node in _lookups(tensor.name, readers)]:
            sizes[tensor.name] = min(found)
    return sizes


def random_outputs(model: OnnxFile) -> list[str]:
    """The outputs that depend on a random operator."""
    tainted: set[str] = set()
    for node in model.skeleton.graph.node:
        if any(part.op_type in _RANDOM or tainted.intersection(part.input) for part in _with_bodies([node])):
            tainted.update(filter(None, node.output))
    return [tensor.name for tensor in model.signature.outputs if tensor.name in tainted]


def joined_outputs(model: OnnxFile) -> list[str]:
    """The outputs that are a concatenation, perhaps rearranged."""
    joined: set[str] = set()
    for node in model.skeleton.graph.node:
        if node.op_type == "Concat" or (node.op_type in _REARRANGING and node.input[0] in joined):
            joined.update(node.output)
    return [tensor.name for tensor in model.signature.outputs if tensor.name in joined]


def _with_bodies(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_bodies(attribute.g.node)


def _lookups(source: str, readers: dict[str, list[NodeProto]]) -> Iterator[NodeProto]:
    pending, seen = [source], {source}
    while pending:
        name = pending.pop()
        for node in readers[name]:
            if node.op_type in _LOOKUPS and name in node.input[1:2]:
                yield node
            elif node.op_type in _REARRANGING and (node.input[0] == name or node.op_type == "Concat"):
                pending += [output for output in node.output if output not in seen]
                seen.update(node.output)


def _static_shapes(model: OnnxFile) -> dict[str, list[int]]:
    shapes = {tensor.name: tensor.dims for tensor in model.signature.inputs}
    shapes |= {tensor.name: list(tensor.dims) for graph in model.graphs for tensor in graph.initializer}
    for node in model.nodes:
        if node.op_type == "Constant" and node.attribute:
            shapes[node.output[0]] = list(node.attribute[0].t.dims)
        elif node.op_type in _CONVERTING and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes


def _table_size(node: NodeProto, shapes: dict[str, list[int]]) -> int:
    dims = shapes.get(node.input[0], [])
    axis = next((helper.get_attribute_value(one) for one in node.attribute if one.name == "axis"), 0)
    indexed = dims if node.op_type.endswith("ND") else dims[axis:][:1]
    return min((size if size > 0 else _UNKNOWN_TABLE for size in indexed), default=_UNKNOWN_TABLE)
