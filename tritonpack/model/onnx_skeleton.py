"""Parse an ONNX file without reading its weights, in time and memory that do not depend on their size."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto

KEPT_TENSOR_BYTES = 2**16

# Field numbers in onnx.proto: for each message that can hold weights, the fields that lead to them.
_NESTED = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}
_TENSOR_VALUES = {4, 5, 7, 9, 10, 11}
_FIXED_WIDTHS = {1: 8, 5: 4}
_LENGTH_DELIMITED = 2


def read_skeleton(path: Path) -> ModelProto:
    """The model, with the values of its large tensors left out. Raises DecodeError for anything else."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return ModelProto.FromString(_without_weights(content, 0, len(content), "model"))
        except (IndexError, RecursionError) as error:
            raise DecodeError("the file ends too soon") from error


def _without_weights(content: mmap.mmap, start: int, end: int, message: str) -> bytes:
    kept = []
    for number, field_start, value_start, field_end in _fields(content, start, end):
        large = field_end - value_start > KEPT_TENSOR_BYTES
        if large and number in _NESTED[message]:
            inner = _without_weights(content, value_start, field_end, _NESTED[message][number])
            kept += [_to_varint(number << 3 | _LENGTH_DELIMITED), _to_varint(len(inner)), inner]
        elif not (large and message == "tensor" and number in _TENSOR_VALUES):
            kept.append(content[field_start:field_end])
    return b"".join(kept)


def _fields(content: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its value starts, and where it ends."""
    while position < end:
        tag, value_start = _from_varint(content, position)
        number, wire_type = divmod(tag, 8)
        if number == 0 or wire_type not in (0, _LENGTH_DELIMITED, *_FIXED_WIDTHS):
            raise DecodeError(f"byte {position} starts no protobuf field")
        if wire_type == _LENGTH_DELIMITED:
            length, value_start = _from_varint(content, value_start)
            field_end = value_start + length
        elif wire_type in _FIXED_WIDTHS:
            field_end = value_start + _FIXED_WIDTHS[wire_type]
        else:
            _, field_end = _from_varint(content, value_start)
        if field_end > end:
            raise DecodeError("the file ends too soon")
        yield number, position, value_start, field_end
        position = field_end


def _from_varint(content: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = content[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise DecodeError(f"byte {position} is in no protobuf number")


def _to_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _to_varint(value >> 7)
