"""What is known about a plan. Reading these needs no TensorRT."""

from typing import Literal

from tritonpack.model.signature import ShapeRange as ShapeRange
from tritonpack.model.signature import Signature
from tritonpack.records import Record

Builder = Literal["tensorrt", "tensorrt-rtx"]
HardwareCompatibility = Literal["none", "same-compute-capability", "ampere-plus"]


Profile = dict[str, ShapeRange]
"""A range for every input, by name."""


class Gpu(Record):
    name: str
    compute_capability: str
    memory: int


class EngineFacts(Record):
    builder: Builder
    tensorrt_version: str
    gpu: Gpu | None
    """The GPU that built or loaded the plan."""
    bindings_from: Literal["engine", "network"]
    """`network` where no GPU could load the plan, so that it was never run."""
    signature: Signature
    profiles: tuple[Profile, ...]
    instance_memory: int | None = None
    """Bytes of GPU memory for one instance: weights, activations and buffers."""
    hardware_compatibility: HardwareCompatibility = "none"
    version_compatible: bool = False


class Timing(Record):
    """Of one engine at one shape, in milliseconds on the GPU."""

    p50_ms: float
    p95_ms: float
    p99_ms: float
    memory: int
    """Bytes for the weights, and for the activations and buffers that this shape needs."""
