"""The element types that Triton can carry, under their four kinds of name."""

from typing import Any, NamedTuple


class DataType(NamedTuple):
    onnx: str
    numpy: str


DATA_TYPES = {
    "BOOL": DataType("BOOL", "bool"),
    "UINT8": DataType("UINT8", "uint8"),
    "UINT16": DataType("UINT16", "uint16"),
    "UINT32": DataType("UINT32", "uint32"),
    "UINT64": DataType("UINT64", "uint64"),
    "INT8": DataType("INT8", "int8"),
    "INT16": DataType("INT16", "int16"),
    "INT32": DataType("INT32", "int32"),
    "INT64": DataType("INT64", "int64"),
    "FP16": DataType("FLOAT16", "float16"),
    "BF16": DataType("BFLOAT16", "bfloat16"),
    "FP32": DataType("FLOAT", "float32"),
    "FP64": DataType("DOUBLE", "float64"),
    "BYTES": DataType("STRING", "object"),
}
FLOAT_TYPES = ("FP16", "BF16", "FP32", "FP64")
_BY_ONNX = {names.onnx: wire for wire, names in DATA_TYPES.items()}
_BY_NUMPY = {names.numpy: wire for wire, names in DATA_TYPES.items()}


def from_onnx(name: str) -> str:
    """The wire name for an ONNX type such as FLOAT; its own name if Triton has none."""
    return _BY_ONNX.get(name, name)


def from_numpy(dtype: Any) -> str:
    return _BY_NUMPY.get(dtype.name, dtype.name)


def from_config(name: str) -> str:
    """The wire name for a config type such as TYPE_FP32."""
    return "BYTES" if name == "TYPE_STRING" else name.removeprefix("TYPE_")


def to_config(dtype: str) -> str:
    return "TYPE_STRING" if dtype == "BYTES" else f"TYPE_{dtype}"
