"""Writes resnet50.onnx from the weights of microsoft/resnet-50, and labels.txt.

It needs `pip install safetensors`. The graph is put together here, so that there is no PyTorch to fetch.
"""

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

HUB_MODEL = "microsoft/resnet-50"
BLOCKS_PER_STAGE = (3, 4, 6, 3)

weights = load_file(hf_hub_download(HUB_MODEL, "model.safetensors"))
nodes, constants = [], []


def node(operator, *inputs, **attributes):
    names = []
    for value in inputs:
        if isinstance(value, np.ndarray):
            constants.append(numpy_helper.from_array(value, f"weight_{len(constants)}"))
        names.append(value if isinstance(value, str) else constants[-1].name)
    nodes.append(helper.make_node(operator, names, [f"{operator}_{len(nodes)}"], **attributes))
    return nodes[-1].output[0]


def convolve(x, layer, stride=1):
    """A convolution with its batch normalisation folded in."""
    parts = ("weight", "bias", "running_mean", "running_var")
    scale, bias, mean, variance = (weights[f"{layer}.normalization.{part}"] for part in parts)
    factor = scale / np.sqrt(variance + 1e-5)
    kernel = weights[f"{layer}.convolution.weight"] * factor[:, None, None, None]
    padding = [kernel.shape[-1] // 2] * 4
    return node("Conv", x, kernel, bias - mean * factor, strides=[stride] * 2, pads=padding)


def bottleneck(x, block, stride):
    y = node("Relu", convolve(x, f"{block}.layer.0"))
    y = node("Relu", convolve(y, f"{block}.layer.1", stride))
    y = convolve(y, f"{block}.layer.2")
    if f"{block}.shortcut.convolution.weight" in weights:
        x = convolve(x, f"{block}.shortcut", stride)
    return node("Relu", node("Add", x, y))


def resnet50():
    x = node("Relu", convolve("pixel_values", "resnet.embedder.embedder", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, blocks in enumerate(BLOCKS_PER_STAGE):
        for block in range(blocks):
            x = bottleneck(
                x, f"resnet.encoder.stages.{stage}.layers.{block}", 2 if stage and not block else 1
            )
    x = node("Flatten", node("GlobalAveragePool", x))
    node("Gemm", x, weights["classifier.1.weight"], weights["classifier.1.bias"], transB=1)
    nodes[-1].output[0] = "logits"
    images = helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet50", [images], [logits], constants)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])


onnx.save(resnet50(), Path(__file__).with_name("resnet50.onnx"))
labels = json.loads(Path(hf_hub_download(HUB_MODEL, "config.json")).read_text("utf-8"))["id2label"]
Path(__file__).with_name("labels.txt").write_text(
    "".join(f"{labels[str(n)]}\n" for n in range(1000)), "utf-8"
)
