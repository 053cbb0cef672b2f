"""Read inputs, outputs and profiles from a loaded engine or a parsed network."""

from typing import Any

from tritonpack.engine.facts import Profile
from tritonpack.engine.native.api import trt
from tritonpack.model.signature import ShapeRange, Signature, Tensor, name_dims

_WIRE_TYPES = {"FLOAT": "FP32", "HALF": "FP16"}


def network_signature(network: trt.INetworkDefinition) -> Signature:
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    outputs = [network.get_output(index) for index in range(network.num_outputs)]
    return Signature(
        inputs=tuple(_tensor(one.name, one.dtype, one.shape, one.is_shape_tensor) for one in inputs),
        outputs=tuple(_tensor(one.name, one.dtype, one.shape, False) for one in outputs),
    )


def engine_signature(engine: trt.ICudaEngine) -> Signature:
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        side = inputs if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT else outputs
        dtype, shape = engine.get_tensor_dtype(name), engine.get_tensor_shape(name)
        side.append(_tensor(name, dtype, shape, engine.is_shape_inference_io(name)))
    return Signature(inputs=tuple(inputs), outputs=tuple(outputs))


def engine_profiles(engine: trt.ICudaEngine, signature: Signature) -> tuple[Profile, ...]:
    return tuple(
        {tensor.name: _range(engine, tensor, index) for tensor in signature.inputs}
        for index in range(engine.num_optimization_profiles)
    )


def _range(engine: trt.ICudaEngine, tensor: Tensor, profile: int) -> ShapeRange:
    corners: Any
    if tensor.is_shape_tensor:
        corners = engine.get_tensor_profile_values(profile, tensor.name)  # its keyword names are swapped
    else:
        corners = engine.get_tensor_profile_shape(tensor.name, profile)
    low, usual, high = map(tuple, corners)
    return ShapeRange(min=low, opt=usual, max=high)


def _tensor(name: str, dtype: trt.DataType, shape: Any, is_shape_tensor: bool) -> Tensor:
    return Tensor(
        name=name,
        dtype=_WIRE_TYPES.get(dtype.name, dtype.name),
        shape=name_dims(name, list(shape)),
        is_shape_tensor=is_shape_tensor,
    )
