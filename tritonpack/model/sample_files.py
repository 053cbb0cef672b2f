"""Read the user's own samples: `.npz` arrays by name, or KServe v2 requests in JSON."""

import json
import tokenize
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array

from tritonpack.errors import TritonpackError, UsageError, suggest
from tritonpack.files import read_text
from tritonpack.model.answers import Case
from tritonpack.model.arrays import (
    ARCHIVE_FAULTS,
    Array,
    Arrays,
    count_rows,
    encode_strings,
    numpy_type,
    rows,
)
from tritonpack.model.dtypes import FLOAT_TYPES
from tritonpack.model.signature import Signature, Tensor
from tritonpack.paths import is_file

MAX_JSON_BYTES = 2**28
MAX_NPZ_BYTES = 2**33
MAX_REQUESTS = 100_000

_FEWER = "keep fewer samples; a few hundred are enough even to calibrate"
_HOW_TO_SAVE = 'save it with numpy.savez(file, name=array), strings as dtype "U", or as a KServe v2 request'


def read_samples(
    path: Path, signature: Signature, expected: Path | None = None, optional: Sequence[str] = ()
) -> list[Case]:
    """Requests that fit the signature. Arrays that stack several requests are taken apart."""
    cases = _read(path)
    if expected:
        replies = [case.outputs or case.inputs for case in _read(expected)]
        if len(replies) != len(cases):
            problem = f"this file holds {len(replies)} replies for {len(cases)} requests"
            raise UsageError(problem, where=expected, fix="give one reply for each request")
        cases = [Case(case.inputs, reply) for case, reply in zip(cases, replies, strict=True)]
    fitted: list[Case] = []
    for case in cases:
        given = [one for one in signature.inputs if one.name in case.inputs or one.name not in optional]
        requests = _fit(case.inputs, given, path)
        known = [tensor for tensor in signature.outputs if tensor.name in case.outputs]
        _refuse_unknown(case.outputs, signature.outputs, expected or path)
        replies = _fit(case.outputs, known, expected or path) if known else [{}] * len(requests)
        if len(replies) != len(requests):
            problem = f"there are outputs for {len(replies)} samples, and inputs for {len(requests)}"
            raise UsageError(problem, where=expected or path, fix="give the outputs of every sample")
        fitted += map(Case, requests, replies)
    return fitted


def split_batches(cases: list[Case], max_batch_size: int) -> list[Case]:
    """The same samples, in requests of at most `max_batch_size` rows."""
    if not max_batch_size:
        return cases
    return [
        Case(
            rows(case.inputs, start, start + max_batch_size),
            rows(case.outputs, start, start + max_batch_size),
        )
        for case in cases
        for start in range(0, count_rows(case.inputs), max_batch_size)
    ]


def _read(path: Path) -> list[Case]:
    try:
        if path.suffix.lower() != ".json":
            return [Case(_read_npz(path), {})]
        document = json.loads(read_text(path, MAX_JSON_BYTES))
        requests = document if isinstance(document, list) and document else [document]
        return [_from_request(request) for request in requests]
    except TritonpackError as error:
        raise UsageError(error.problem, where=path, fix=error.fix) from error
    except MemoryError as error:
        problem = "these samples do not fit this machine's memory"
        raise UsageError(problem, where=path, fix=_FEWER) from error
    except RecursionError as error:
        raise UsageError("these samples are nested too deeply", where=path, fix=_HOW_TO_SAVE) from error
    except (*ARCHIVE_FAULTS, AttributeError, OSError, SyntaxError, tokenize.TokenError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"cannot read these samples: {reason}", where=path, fix=_HOW_TO_SAVE) from error


def _read_npz(path: Path) -> Arrays:
    if not is_file(path):
        raise TritonpackError("there is no such file", fix="check the path of the samples")
    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_NPZ_BYTES:
            raise TritonpackError(f"these samples unpack to {size:,} bytes", fix="keep them under 8 GiB")
        arrays = {}
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(
                    f"{member.filename} is not packed as NumPy packs it"
                )  # nor unpacked in steps
            with archive.open(member) as file:
                arrays[member.filename.removesuffix(".npy")] = read_array(file, allow_pickle=False)
        return arrays


def _from_request(request: dict[str, Any]) -> Case:
    """A request names outputs only to ask for them; those that come with data are the right reply."""
    if not isinstance(request, dict):
        raise TypeError('a request is an object with "inputs"')
    outputs = [tensor for tensor in request.get("outputs", []) if "data" in tensor]
    inputs = request.get("inputs", []) if outputs else request["inputs"]
    return Case(_from_json(inputs), _from_json(outputs))


def _from_json(tensors: list[dict[str, Any]]) -> Arrays:
    arrays = {}
    for tensor in tensors:
        name, array = str(tensor["name"]), np.array(tensor["data"])
        shape: Any = tensor.get("shape", array.shape)
        if not all(type(size) is int for size in shape):
            raise TritonpackError(
                f'the shape of "{name}" is {shape}', fix="write whole numbers, with no quotes or point"
            )
        arrays[name] = array.reshape(shape)
    return arrays


def _refuse_unknown(arrays: Arrays, tensors: Sequence[Tensor], path: Path) -> None:
    names = [tensor.name for tensor in tensors]
    for name in arrays:
        if name not in names:
            raise UsageError(f'the model has no tensor "{name}"', where=path, fix=suggest(name, names))


def _fit(arrays: Arrays, tensors: Sequence[Tensor], path: Path) -> list[Arrays]:
    _refuse_unknown(arrays, tensors, path)
    stacks = {}
    for tensor in tensors:
        if tensor.name not in arrays:
            raise UsageError(f"there is no sample for {tensor}", where=path, fix="add an array of that name")
        stacks[tensor.name] = _as_stack(_convert(arrays[tensor.name], tensor, path), tensor, path)
    counts = {len(stack) for stack in stacks.values()}
    if max(counts, default=0) > MAX_REQUESTS:
        problem = f"there are {max(counts):,} requests; the limit is {MAX_REQUESTS:,}"
        raise UsageError(problem, where=path, fix=_FEWER)
    if len(counts - {1}) > 1:
        found = ", ".join(f'{len(stack)} for "{name}"' for name, stack in stacks.items())
        raise UsageError(f"the numbers of samples differ: {found}", where=path, fix="give each as many")
    return [
        {name: stack[n % len(stack), ...] for name, stack in stacks.items()}
        for n in range(max(counts, default=1))
    ]


def _as_stack(array: Array, tensor: Tensor, path: Path) -> Array:
    """The array with a first axis that counts requests."""
    readings = [
        (1, *array.shape),  # one request
        (*array.shape[:1], 1, *array.shape[1:]),  # rows for a model that takes one at a time
        (1, *array.shape, 1),  # a value a row, which Triton carries as [N, 1]
        (1, 1, *array.shape),  # one row, without its batch axis
        array.shape or (1,),  # several requests
    ]
    for shape in readings:
        if array.size and tensor.admits(shape[1:]):
            return array.reshape(shape)
    problem = f"a sample of shape {list(array.shape)} does not fit {tensor}"
    raise UsageError(problem, where=path, fix="save it in the model's shape")


def _convert(array: Array, tensor: Tensor, path: Path) -> Array:
    if tensor.dtype == "BYTES" and array.dtype.kind in "SU":
        return encode_strings(array)
    if tensor.dtype == "BF16" and array.dtype.str == "|V2":  # how NumPy saves a type that it does not know
        return array.view(numpy_type("BF16"))
    if tensor.dtype != "BYTES" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(numpy_type(tensor.dtype))
            kept = (
                np.isfinite(converted) == np.isfinite(array)
                if tensor.dtype in FLOAT_TYPES
                else converted == array
            )
        if kept.all():
            return converted
    problem = f"the sample's {array.dtype.name} values do not fit {tensor}"
    raise UsageError(problem, where=path, fix="save them in the model's type")
