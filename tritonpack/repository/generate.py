"""Write a config from a model's real signature."""

from collections.abc import Mapping, Sequence
from typing import Any

from tritonpack.engine.facts import EngineFacts
from tritonpack.errors import TritonpackError
from tritonpack.files import digest_bytes
from tritonpack.model import dtypes
from tritonpack.model.arrays import Arrays, to_wire
from tritonpack.model.signature import Signature, Tensor
from tritonpack.repository.config import Config, schema

_SECOND_INSTANCE_SHARE = 1 / 16
"""A second instance overlaps copies with compute. It is added only if one takes less of the GPU than this,
since a reload holds the old instances beside the new, and other models need room too."""


def generate_config(name: str, platform: str, signature: Signature, max_batch_size: int) -> Config:
    config = schema.ModelConfig(name=name, max_batch_size=max_batch_size)
    if platform == "python":
        config.backend = platform
    else:
        config.platform = platform
    for side, tensors in ((config.input, signature.inputs), (config.output, signature.outputs)):
        for tensor in tensors:
            _describe(side.add(), tensor, batched=max_batch_size > 0)
    if max_batch_size and platform != "ensemble":
        config.dynamic_batching.SetInParent()
    return config


def add_engine_instances(config: Config, plans: Sequence[EngineFacts]) -> None:
    room = all(
        plan.gpu and plan.instance_memory and plan.instance_memory < plan.gpu.memory * _SECOND_INSTANCE_SHARE
        for plan in plans
    )
    profiles = [str(index) for index in range(len(plans[0].profiles))]
    config.instance_group.add(kind="KIND_GPU", count=2 if room else 1, profile=profiles)


def add_cuda_graphs(config: Config, graphs: Sequence[Mapping[str, tuple[int, ...]]]) -> None:
    """Left to itself, Triton records graphs only for a batch of 1 and a full one."""
    batched = config.max_batch_size > 0
    if not graphs or any(tensor.HasField("reshape") for tensor in config.input):
        return
    config.optimization.cuda.graphs = True
    for shapes in graphs:
        batch_size = next(iter(shapes.values()))[0] if batched else 0
        spec = config.optimization.cuda.graph_spec.add(batch_size=batch_size)
        for name, shape in shapes.items():
            spec.input[name].dim[:] = shape[batched:]
    fit_cuda_graphs(config)


def fit_cuda_graphs(config: Config) -> None:
    """Graphs above the batch limit give way to one for a full batch, the commonest size under load."""
    graphs = config.optimization.cuda.graph_spec
    for graph in [graph for graph in graphs if graph.batch_size > config.max_batch_size]:
        graph.batch_size = config.max_batch_size
    for place in reversed(range(len(graphs))):
        if graphs[place] in graphs[:place]:
            del graphs[place]


def add_warmup(
    config: Config, name: str, inputs: Arrays, *, zeros: bool, batch_size: int = 1
) -> dict[str, bytes]:
    """Warm up on a request shaped like `inputs`: on zeros, or on its first item, whose files are returned."""
    warmup = config.model_warmup.add(name=name, batch_size=batch_size)
    files = {}
    for tensor in config.input:
        item = inputs[tensor.name][0] if config.max_batch_size else inputs[tensor.name]
        entry = warmup.inputs[tensor.name]
        entry.data_type = tensor.data_type
        entry.dims[:] = item.shape
        if zeros:
            entry.zero_data = True
        else:
            content = to_wire(item)
            entry.input_data_file = f"{digest_bytes(content)[:16]}.bin"
            files[f"warmup/{entry.input_data_file}"] = content
    return files


def _describe(entry: Any, tensor: Tensor, *, batched: bool) -> None:
    if tensor.dtype not in dtypes.DATA_TYPES:
        fix = "cast it inside the graph to a type such as FP16 or INT32"
        raise TritonpackError(f"{tensor} has a type that Triton cannot carry", fix=fix)
    entry.name = tensor.name
    entry.data_type = schema.DataType.Value(dtypes.to_config(tensor.dtype))
    entry.is_shape_tensor = tensor.is_shape_tensor
    entry.dims[:] = tensor.dims[batched:] or [1]
    if batched and len(tensor.dims) == 1:
        entry.reshape.SetInParent()
