"""Hold a loaded engine to reference answers."""

from collections.abc import Iterable

import numpy as np

from tritonpack.engine.child import TensorRT
from tritonpack.errors import TritonpackError
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Arrays, describe_shapes, numpy_type
from tritonpack.model.compare import Comparison, compare
from tritonpack.model.signature import Signature
from tritonpack.model.tolerance import Criteria
from tritonpack.repository.manifest import Parity


def require_parity(tensorrt: TensorRT, cases: Iterable[Case], criteria: Criteria) -> Parity:
    signature, total, count = tensorrt.facts().signature, Comparison(), 0
    for case in cases:
        actual = tensorrt.run(as_bound(case.inputs, signature))
        comparison = compare(actual, as_bound(case.outputs, signature), criteria)
        if comparison.mismatches:
            problem = f"the engine answers otherwise than the source for {describe_shapes(case.inputs)}"
            fix = "if that is close enough, say so in `tolerance`; or use a higher precision, or onnxruntime"
            raise TritonpackError(f"{problem}: {'; '.join(comparison.mismatches)}", fix=fix)
        total, count = total | comparison, count + 1
    share = f"{total.relative_error:.2%} of the output's scale"
    detail = f"{count} requests, largest error {total.largest_error:.2g} ({share})"
    return Parity(
        outcome="passed",
        detail=detail,
        largest_error=total.largest_error,
        relative_error=total.relative_error,
    )


def as_bound(arrays: Arrays, signature: Signature) -> Arrays:
    """In the engine's types and ranks: it narrows FP64, and has no scalars."""
    return {
        tensor.name: np.atleast_1d(arrays[tensor.name]).astype(numpy_type(tensor.dtype), copy=False)
        for tensor in signature.tensors
        if tensor.name in arrays
    }
