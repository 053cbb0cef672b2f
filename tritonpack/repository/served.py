"""A model's tensors as its clients see them, which a config's `reshape` and types can change."""

from collections.abc import Iterable
from typing import Any

from tritonpack.errors import UsageError
from tritonpack.model import dtypes
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Array, Arrays, numpy_type
from tritonpack.model.signature import Signature, Tensor, name_dims
from tritonpack.repository.config import Config, schema


def served_signature(config: Config) -> Signature:
    def describe(entry: Any) -> Tensor:
        shape = name_dims(entry.name, ["batch"] * bool(config.max_batch_size) + list(entry.dims))
        return Tensor(name=entry.name, dtype=_wire_type(entry), shape=shape)

    return Signature(inputs=tuple(map(describe, config.input)), outputs=tuple(map(describe, config.output)))


def as_served(case: Case, config: Config) -> Case:
    """A case in the model's own shapes and types, as a client would send and receive it."""
    return Case(to_client(case.inputs, config.input, config), to_client(case.outputs, config.output, config))


def to_client(arrays: Arrays, entries: Iterable[Any], config: Config) -> Arrays:
    served = {}
    for entry in (entry for entry in entries if entry.name in arrays):
        array, own_dims = arrays[entry.name], entry.reshape.shape if entry.HasField("reshape") else entry.dims
        try:
            served[entry.name] = _reshape(array, own_dims, entry.dims, config).astype(
                numpy_type(_wire_type(entry))
            )
        except (ValueError, KeyError) as error:
            found = f"{dtypes.from_numpy(array.dtype)} {list(array.shape)}"
            problem = f'"{entry.name}" cannot be {_wire_type(entry)} {list(entry.dims)}: a sample is {found}'
            raise UsageError(
                problem, fix="leave its type and dims to tritonpack, or add a `reshape`"
            ) from error
    return served


def to_model(inputs: Arrays, config: Config, signature: Signature) -> Arrays:
    """A client's inputs in the shapes and types of the model's own signature."""
    entries = {entry.name: entry for entry in config.input}
    arrays = {}
    for tensor in signature.inputs:
        entry, array = entries[tensor.name], inputs[tensor.name].astype(numpy_type(tensor.dtype), copy=False)
        if entry.HasField("reshape"):
            array = _reshape(array, entry.dims, entry.reshape.shape, config)
        arrays[tensor.name] = array if tensor.shape else array.reshape(())
    return arrays


def _reshape(array: Array, source: Iterable[int], target: Iterable[int], config: Config) -> Array:
    """Triton carries the variable sizes over in order."""
    batch, rest = (array.shape[:1], array.shape[1:]) if config.max_batch_size else ((), array.shape)
    variable = (size for size, dim in zip(rest, source, strict=False) if dim < 0)
    return array.reshape((*batch, *(dim if dim >= 0 else next(variable, -1) for dim in target)))


def _wire_type(entry: Any) -> str:
    return dtypes.from_config(schema.DataType.Name(entry.data_type))
