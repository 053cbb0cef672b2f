"""The signature under which Triton can serve an ONNX model, or the reasons why it cannot."""

from collections.abc import Iterator

from tritonpack.errors import TritonpackError, raise_all
from tritonpack.model.dtypes import DATA_TYPES
from tritonpack.model.onnx_file import OnnxFile
from tritonpack.model.session import Session
from tritonpack.model.signature import Signature, Tensor, name_dims

_CONTAINERS = ("sequence", "map", "optional", "sparse_tensor")
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")


def refuse_unservable_types(model: OnnxFile) -> None:
    raise_all([TritonpackError(problem, where=model.path, fix=fix) for problem, fix in _type_faults(model)])


def servable_signature(model: OnnxFile, session: Session | None) -> Signature:
    """Triton holds outputs to the shapes that onnxruntime reports, which may be more exact than the file's."""
    reported = {output.name: output.shape for output in session.outputs} if session else {}
    outputs = [
        tensor.model_copy(update={"shape": name_dims(tensor.name, reported[tensor.name])})
        if reported.get(tensor.name) or (session and tensor.shape is None)
        else tensor
        for tensor in model.signature.outputs
    ]
    signature = Signature(inputs=model.signature.inputs, outputs=tuple(outputs))
    raise_all([error for tensor in signature.tensors for error in _shape_faults(tensor, model)])
    return signature


def custom_operators(model: OnnxFile) -> list[str]:
    """Each operator from outside the standard, with the first node that uses it."""
    functions = {(function.domain, function.name) for function in model.skeleton.functions}
    found: dict[str, str] = {}
    for node in model.nodes:
        if node.domain not in _STANDARD_DOMAINS and (node.domain, node.op_type) not in functions:
            found.setdefault(f"{node.domain}::{node.op_type}", node.name or "/".join(node.output))
    return [f'{operator} (node "{node}")' for operator, node in found.items()]


def _type_faults(model: OnnxFile) -> Iterator[tuple[str, str]]:
    signature = model.signature
    if not signature.inputs:
        yield "this model has no inputs, and every Triton request needs one", "export it with an input"
    for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
        for tensor in tensors:
            if tensor.dtype in _CONTAINERS:
                fix = "export it as a plain tensor (for scikit-learn, convert with options={'zipmap': False})"
                yield (
                    f'{role} "{tensor.name}" is of {tensor.dtype} type, and Triton carries only tensors',
                    fix,
                )
            elif tensor.dtype not in DATA_TYPES:
                fix = "cast it inside the graph to a type such as FP32 or INT32"
                yield f'{role} "{tensor.name}" is {tensor.dtype}, which Triton cannot carry', fix


def _shape_faults(tensor: Tensor, model: OnnxFile) -> Iterator[TritonpackError]:
    if tensor.shape is None:
        problem = f'"{tensor.name}" has no declared rank, and a Triton config needs one'
        yield TritonpackError(problem, where=model.path, fix="export the model with that tensor's shape")
    elif 0 in tensor.shape:
        problem = f"{tensor} has a fixed dimension of 0, which a Triton config cannot hold"
        yield TritonpackError(
            problem, where=model.path, fix="make that dimension dynamic, or drop the tensor"
        )
