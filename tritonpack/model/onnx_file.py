"""An ONNX file: its declared signature, its nodes and the external files that hold its weights."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from pydantic import ValidationError

from tritonpack.errors import TritonpackError
from tritonpack.model import dtypes
from tritonpack.model.external_weights import Span, external_tensors, span_of
from tritonpack.model.impostors import refuse_impostor
from tritonpack.model.onnx_skeleton import read_skeleton
from tritonpack.model.signature import Signature, Tensor, name_dims
from tritonpack.paths import is_file


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    skeleton: ModelProto
    """The model without the values of its large tensors."""

    @cached_property
    def signature(self) -> Signature:
        """As the file declares it. Initializers are not inputs."""
        graph = self.skeleton.graph
        defaults = {tensor.name for tensor in self.overridable_inputs}
        return Signature(
            inputs=tuple(_tensor(value) for value in graph.input if value.name not in defaults),
            outputs=tuple(_tensor(value) for value in graph.output),
        )

    @cached_property
    def overridable_inputs(self) -> tuple[Tensor, ...]:
        """Initializers that are also listed as graph inputs."""
        graph = self.skeleton.graph
        names = {tensor.name for tensor in graph.initializer}
        names |= {tensor.values.name for tensor in graph.sparse_initializer}
        return tuple(_tensor(value) for value in graph.input if value.name in names)

    @cached_property
    def graphs(self) -> list[GraphProto]:
        """The main graph and the bodies of its loops and branches."""
        return [self.skeleton.graph, *_subgraphs(self.skeleton.graph.node)]

    @cached_property
    def nodes(self) -> list[NodeProto]:
        in_functions = (node for one in self.skeleton.functions for node in all_nodes(one.node))
        return [*all_nodes(self.skeleton.graph.node), *in_functions]

    @cached_property
    def _external_tensors(self) -> list[TensorProto]:
        return list(external_tensors(self.skeleton))

    @cached_property
    def external_files(self) -> list[str]:
        """The files that hold weights, relative to the model's folder. They may not exist."""
        locations = {
            entry.value
            for tensor in self._external_tensors
            for entry in tensor.external_data
            if entry.key == "location"
        }
        for location in locations:
            if (
                not isinstance(location, str)
                or ".." in PureWindowsPath(location).parts
                or PureWindowsPath(location).anchor
            ):
                raise TritonpackError(
                    f'the weights file "{location}" lies outside the model\'s folder',
                    where=self.path,
                    fix="export the model again with its weights beside it",
                )
        return sorted({str(PurePosixPath(location)) for location in locations})

    def require_external_files(self) -> list[Span]:
        for name in self.external_files:
            if not is_file(file := self.path.parent / name):
                problem = f'the weights file "{name}" is missing'
                raise TritonpackError(problem, where=self.path, fix="put it beside the ONNX file")
            if file.stat().st_size:  # an empty tensor may have a file of its own
                refuse_impostor(file, text_only=True)
        return [span_of(tensor, self.path) for tensor in self._external_tensors]


def read_onnx(path: Path) -> OnnxFile:
    """Open an ONNX file of any size quickly, or say what the file is instead."""
    if not is_file(path):
        raise TritonpackError("there is no such file", where=path, fix="check the path of the ONNX file")
    refuse_impostor(path)
    try:
        skeleton = read_skeleton(path)
        if not skeleton.graph.output:
            raise DecodeError("it holds no graph with outputs")
        _ = (model := OnnxFile(path, skeleton)).signature
        for node in (one for one in model.nodes if not one.output and one.domain in ("", "ai.onnx")):
            raise DecodeError(f"{describe_node(node)} has no outputs")
    except (DecodeError, ValidationError) as error:
        reason = error if isinstance(error, DecodeError) else "a name in it is not text"
        problem = f"this is not a whole ONNX model: {reason}"
        raise TritonpackError(problem, where=path, fix="export or download it again") from error
    return model


def describe_node(node: NodeProto) -> str:
    return f'the {node.op_type} node "{node.name}"' if node.name else f"a {node.op_type} node"


def all_nodes(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """With those in their branches and loops."""
    return [*nodes, *(node for graph in _subgraphs(nodes) for node in graph.node)]


def _subgraphs(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g
                yield from _subgraphs(attribute.g.node)


def _tensor(value: ValueInfoProto) -> Tensor:
    kind = value.type.WhichOneof("value") or "unknown"
    if kind != "tensor_type":
        return Tensor(name=value.name, dtype=kind.removesuffix("_type"), shape=None)
    declared = value.type.tensor_type
    known = declared.elem_type in TensorProto.DataType.values()
    dtype = dtypes.from_onnx(TensorProto.DataType.Name(declared.elem_type)) if known else "unknown"
    if not declared.HasField("shape"):
        return Tensor(name=value.name, dtype=dtype, shape=None)
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in declared.shape.dim]
    return Tensor(name=value.name, dtype=dtype, shape=name_dims(value.name, sizes))
