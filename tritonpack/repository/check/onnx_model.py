"""The ONNX Runtime backend's rules for a config against its model."""

from pathlib import Path

from tritonpack.model.empty_slots import node_that_may_crash
from tritonpack.model.onnx_file import describe_node, read_onnx
from tritonpack.model.signature import ANY_SIZE, Signature, Tensor
from tritonpack.paths import is_dir
from tritonpack.repository.check import bindings
from tritonpack.repository.check.bindings import Claim
from tritonpack.repository.check.built import trusted_manifest
from tritonpack.repository.check.onnx_outputs import Reported, overridable_inputs, reported_outputs
from tritonpack.repository.check.shapes import with_batch_axis
from tritonpack.repository.check.subject import ROLES, Subject, repeats

_DEFAULT_BATCH_SIZE = 4
_NOT_TENSORS = ("sequence", "map", "optional", "sparse_tensor", "opaque")
_ASK_ONNXRUNTIME = "let  tritonpack build --backend onnxruntime  write the config: it asks onnxruntime"


def check_onnx(model: Subject, version: int, path: Path) -> None:
    """Also completes `model.config`."""
    path = path / "model.onnx" if is_dir(path) else path
    file = path.relative_to(model.folder).as_posix()
    onnx = read_onnx(path)
    with model.reading(path):
        onnx.require_external_files()
        if node := node_that_may_crash(onnx):
            problem = f'the last input of {describe_node(node)} is "", which can crash onnxruntime 1.32'
            model.warn(path, problem, "give the ONNX file itself to  tritonpack build,  which mends that")
    if bindings.refuse_uncarried_types(model, _used_tensors(model, onnx.signature), file):
        return
    manifest = trusted_manifest(model, version, path)
    if manifest and manifest.kind == "onnxruntime" and manifest.signature:
        outputs = {tensor.name: Reported(tensor) for tensor in manifest.signature.outputs}
    else:
        outputs = reported_outputs(onnx, thorough=_fixes_a_dynamic_output(model, onnx.signature))
    signature = Signature(inputs=onnx.signature.inputs, outputs=tuple(one.tensor for one in outputs.values()))
    if not model.settled and not _complete(model, signature, file):
        return
    defaults = overridable_inputs(onnx)
    for claim, tensor in bindings.match_tensors(model, signature, file, ["input"], defaults):
        if claim.role == "input" and claim.entry:
            _check_optional(model, claim, has_default=tensor in defaults)
        if claim.dims is not None:
            _check_dims(
                model, claim, outputs[claim.name] if claim.role == "output" else Reported(tensor), file
            )
    inputs = ((claim.place, claim.name) for claim in bindings.claims(model) if claim.role == "input")
    for place, name in repeats(inputs):
        model.error(place, f'the config feeds input "{name}" twice', "keep one of them")


def _used_tensors(model: Subject, signature: Signature) -> Signature:
    """An output of an odd element type may be left out of the config; one that is no tensor may not."""
    named = {output.name for output in model.config.output}
    used = (one for one in signature.outputs if not named or one.name in named or one.dtype in _NOT_TENSORS)
    return Signature(inputs=signature.inputs, outputs=tuple(used))


def _fixes_a_dynamic_output(model: Subject, signature: Signature) -> bool:
    declared = {tensor.name: tensor.dims for tensor in signature.outputs}
    return any(
        with_batch_axis(claim.dims, model.batches) != declared.get(claim.name)
        for claim in bindings.claims(model)
        if claim.role == "output" and claim.dims is not None
    )


def _complete(model: Subject, signature: Signature, file: str) -> bool:
    """Fill in the empty lists. False if the backend would refuse to."""
    config = model.config
    fixed = next((tensor for tensor in signature.tensors if tensor.dims[:1] != [ANY_SIZE]), None)
    if fixed and fixed.shape is None and fixed not in signature.inputs:
        problem = f'the rank of output "{fixed.name}" is not in the file, so the config was not compared'
        model.add("unchecked", model.folder / file, problem, "list the inputs and outputs in the config")
        return False
    if fixed and model.batches:
        _refuse_batching(model, fixed, file)
        return False
    if not fixed:
        config.max_batch_size = config.max_batch_size or _DEFAULT_BATCH_SIZE
    for role in ROLES:
        if not (getattr(config, role) or (role == "input" and config.batch_input)):
            for tensor in bindings.tensors_of(signature, role):
                bindings.complete_entry(model, getattr(config, role).add(), tensor)
    model.settled = True
    return True


def _refuse_batching(model: Subject, tensor: Tensor, file: str) -> None:
    model.error(
        ("max_batch_size",),
        f'max_batch_size is {model.config.max_batch_size}, but "{tensor.name}" is {tensor.dims} in {file}: '
        "the export fixed its first axis",
        "export it again with a dynamic first axis (dynamic_shapes or dynamic_axes in torch.onnx.export), "
        "or write  max_batch_size: 0  and the full dims",
    )


def _check_optional(model: Subject, claim: Claim, has_default: bool) -> None:
    place = (*claim.place, "optional")
    if has_default and not claim.entry.optional:
        problem = f"{claim} is an initializer, which has its value in the model"
        model.error(claim.place, problem, "leave it out, or add  optional: true  to let requests override it")
    elif claim.entry.optional and not has_default:
        model.error(place, f"{claim} is optional, but the model needs it", "delete optional")
    elif claim.entry.optional and (model.batches or claim.kind == "ragged"):
        model.error(place, f"optional {claim} excludes batching", "leave it out, or write  max_batch_size: 0")


def _check_dims(model: Subject, claim: Claim, reported: Reported, file: str) -> None:
    """An input may be narrower than the model's. An output must be exactly what onnxruntime reports."""
    tensor, dims = reported.tensor, claim.dims or []
    if tensor.shape is None and claim.role == "output":
        problem = f"the rank of {claim} is not in {file}, so its dims were not compared"
        model.add("unchecked", (*claim.place, "dims"), problem, _ASK_ONNXRUNTIME)
    elif not tensor.shape:
        _check_scalar(model, claim, tensor, file)
    elif model.batches and tensor.dims[0] != ANY_SIZE:
        _refuse_batching(model, tensor, file)
    elif len(dims) + model.batches != len(tensor.dims):
        bindings.refuse_dims(model, claim, tensor, file)
    else:
        _check_sizes(model, claim, reported, file)


def _check_sizes(model: Subject, claim: Claim, reported: Reported, file: str) -> None:
    real, written = reported.tensor.dims, with_batch_axis(claim.dims or [], model.batches)
    differing = {axis for axis, size in enumerate(real) if size != written[axis]}
    if claim.role == "input":
        differing = {axis for axis in differing if real[axis] != ANY_SIZE}
    left_open = {axis for axis in differing & reported.inferred_axes if written[axis] == ANY_SIZE}
    if differing - reported.doubtful_axes - left_open:
        bindings.refuse_dims(model, claim, reported.tensor, file)
    elif left_open:
        problem = f"the graph of {file} makes {claim} {real}; if onnxruntime sees that, it refuses {written}"
        model.warn((*claim.place, "dims"), problem, f"write  dims: {real[model.batches :]}")
    elif differing:
        problem = f"{claim} is {real} in {file}; {written} loads only if onnxruntime infers those sizes"
        model.add("unchecked", (*claim.place, "dims"), problem, _ASK_ONNXRUNTIME)


def _check_scalar(model: Subject, claim: Claim, tensor: Tensor, file: str) -> None:
    if not set(claim.dims or ()) - {1}:
        return
    if tensor.shape is None:
        problem = f"{claim} has no shape in {file}, so the backend takes it for a scalar"
        model.error((*claim.place, "dims"), problem, "export the model with the shapes of its inputs")
    else:
        problem = f"{claim} is a scalar in {file}"
        model.error((*claim.place, "dims"), problem, "write  dims: [1]  and  max_batch_size: 0")
