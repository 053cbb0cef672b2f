"""Make a model take smaller inputs. Clients see these changes, so they are never made unasked."""

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tritonpack.errors import UsageError, suggest
from tritonpack.model.scalars import rename_tensors
from tritonpack.model.signature import Image, Signature


def check_images(images: Mapping[str, Image], signature: Signature, where: str) -> None:
    inputs = {tensor.name: tensor for tensor in signature.inputs}
    for name, image in images.items():
        if name not in inputs:
            raise UsageError(f'{where}: the model has no input "{name}"', fix=suggest(name, inputs))
        tensor = inputs[name]
        channels = {len(image.mean), len(image.std)} - {1}
        if (
            tensor.dtype != "FP32"
            or len(tensor.dims) != 4
            or (tensor.dims[1] > 0 and channels - {tensor.dims[1]})
        ):
            fix = "name an FP32 input of shape [batch, channels, height, width], with a mean and std for each channel"
            raise UsageError(f"{where}: these settings do not fit {tensor}", fix=fix)


def shrink_inputs(model: ModelProto, images: Mapping[str, Image], *, fp16: bool) -> None:
    graph = model.graph
    defaults = {tensor.name for tensor in graph.initializer}
    for value in graph.input:
        is_float = value.type.tensor_type.elem_type == TensorProto.FLOAT and value.name not in defaults
        if value.name in images or (fp16 and is_float):
            inner = f"{value.name}/fp32"
            rename_tensors(graph, {value.name: inner})
            if value.name in images:
                nodes = _from_pixels(model, value, images[value.name], inner)
            else:
                value.type.tensor_type.elem_type = TensorProto.FLOAT16
                nodes = [helper.make_node("Cast", [value.name], [inner], to=TensorProto.FLOAT)]
            for node in reversed(nodes):
                graph.node.insert(0, node)


def _from_pixels(model: ModelProto, value: ValueInfoProto, image: Image, result: str) -> list[NodeProto]:
    """(pixel / 255 - mean) / std, as one product and one sum."""
    name, declared = value.name, value.type.tensor_type
    declared.elem_type = TensorProto.UINT8
    mean, std = np.broadcast_arrays(image.mean, image.std)
    for part, values in (("gain", 1 / (255 * std)), ("offset", -mean / std)):
        constant = values.astype(np.float32).reshape(1, -1, 1, 1)
        model.graph.initializer.append(numpy_helper.from_array(constant, f"{name}/{part}"))
    nodes = [helper.make_node("Cast", [name], [f"{name}/pixels"], to=TensorProto.FLOAT)]
    if image.layout == "nhwc":
        declared.shape.dim.append(declared.shape.dim.pop(1))
        nodes.append(helper.make_node("Transpose", nodes[-1].output, [f"{name}/planes"], perm=[0, 3, 1, 2]))
    nodes.append(helper.make_node("Mul", [nodes[-1].output[0], f"{name}/gain"], [f"{name}/scaled"]))
    return [*nodes, helper.make_node("Add", [f"{name}/scaled", f"{name}/offset"], [result])]
