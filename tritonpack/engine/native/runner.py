"""Load a plan and run it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tritonpack.engine import cuda
from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.library import require_version
from tritonpack.engine.native.api import BUILDER, IS_RTX, LOG, trt
from tritonpack.engine.native.bindings import engine_profiles, engine_signature
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Array, Arrays, numpy_type

Shapes = dict[str, tuple[int, ...]]


def load_plugins(libraries: Iterable[Path]) -> None:
    logger: Any = LOG
    trt.init_libnvinfer_plugins(logger, "")
    for library in libraries:
        if not trt.get_plugin_registry().load_library(str(library)):
            raise LOG.failure(f"cannot load the plugin library {library}", "build it for this TensorRT")


class Engine:
    """A plan on a GPU."""

    def __init__(self, plan: Path, device: int = 0, *, allow_host_code: bool = False) -> None:
        self.cuda_context = cuda.use_gpu(device)
        self._runtime = trt.Runtime(LOG)
        self._runtime.engine_host_code_allowed = allow_host_code
        content: Any = plan.read_bytes()
        self._weights = len(content)
        self.native = self._runtime.deserialize_cuda_engine(content)
        if self.native is None:
            fix = "build it again with this TensorRT, on this kind of GPU"
            raise LOG.failure(f"TensorRT {require_version(BUILDER)} cannot load the plan", fix)
        self.signature = engine_signature(self.native)
        self.profiles = engine_profiles(self.native, self.signature)

    def facts(self, buffer_bytes: int = 0) -> EngineFacts:
        activations = map(self.native.get_device_memory_size_for_profile_v2, range(len(self.profiles)))
        return EngineFacts(
            builder=BUILDER,
            tensorrt_version=require_version(BUILDER),
            gpu=cuda.find_gpu(),
            bindings_from="engine",
            signature=self.signature,
            profiles=self.profiles,
            instance_memory=self._weights + sum(activations) + buffer_bytes,
        )

    def create_context(self) -> trt.IExecutionContext:
        if IS_RTX:
            # By default RTX compiles kernels for each new shape while serving, which stalls requests.
            rtx: Any = trt
            native: Any = self.native
            config = native.create_runtime_config()
            config.dynamic_shapes_kernel_specialization_strategy = (
                rtx.DynamicShapesKernelSpecializationStrategy.NONE
            )
            context: trt.IExecutionContext = native.create_execution_context(config)
        else:
            context = self.native.create_execution_context()
        if context is None:
            raise LOG.failure("TensorRT cannot start the engine", "lower max_batch_size or the ranges")
        return context


class _GrowingOutput(trt.IOutputAllocator):
    """Memory for an output whose size depends on the data."""

    def __init__(self, buffer: cuda.Buffer) -> None:
        trt.IOutputAllocator.__init__(self)
        self.buffer = buffer
        self.shape: tuple[int, ...] = ()

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        self.buffer.reserve(size)
        return self.buffer.device

    def notify_shape(self, tensor_name: str, shape: Any) -> None:
        self.shape = tuple(shape)


@dataclass
class _Launch:
    """One execution context, and the shapes to which it is set."""

    context: Any
    inputs: Shapes = field(default_factory=dict)
    outputs: Shapes = field(default_factory=dict)
    growing: dict[str, _GrowingOutput] = field(default_factory=dict)


class Runner:
    """One instance of an engine: a stream, buffers, and an execution context for each profile."""

    def __init__(self, engine: Engine, profiles: Sequence[int] | None = None) -> None:
        self.engine = engine
        self.stream = int(cuda.call("cuStreamCreate", 1))
        self._types = {tensor.name: numpy_type(tensor.dtype) for tensor in engine.signature.tensors}
        self._buffers = {name: cuda.Buffer() for name in self._types}
        self._on_host = {tensor.name for tensor in engine.signature.tensors if tensor.is_shape_tensor}
        self._launches = {index: self._start(index) for index in profiles or range(len(engine.profiles))}

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.size for buffer in self._buffers.values())

    def run(self, pieces: Mapping[str, Sequence[Array]]) -> Arrays:
        """Join each input's pieces along axis 0 and run once. The next run overwrites the result."""
        cuda.call("cuCtxSetCurrent", self.engine.cuda_context)
        inputs = {name: self._stage(name, parts) for name, parts in pieces.items()}
        launch = self._choose(inputs)
        self._bind(launch, {name: array.shape for name, array in inputs.items()})
        for name in inputs.keys() - self._on_host:
            buffer = self._buffers[name]
            cuda.call("cuMemcpyHtoDAsync", buffer.device, buffer.host, inputs[name].nbytes, self.stream)
        self._enqueue(launch)
        outputs = {}
        for name, shape in launch.outputs.items():
            buffer = self._buffers[name]
            outputs[name] = buffer.view(
                self._types[name], launch.growing[name].shape if -1 in shape else shape
            )
            if name not in self._on_host:
                cuda.call("cuMemcpyDtoHAsync", buffer.host, buffer.device, outputs[name].nbytes, self.stream)
        cuda.call("cuStreamSynchronize", self.stream)
        return outputs

    def _start(self, profile: int) -> _Launch:
        context = self.engine.create_context()
        if not context.set_optimization_profile_async(profile, self.stream):
            raise LOG.failure(f"the engine cannot use profile {profile}")
        return _Launch(context)

    def _stage(self, name: str, parts: Sequence[Array]) -> Array:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        self._reserve(name, shape)
        staged = self._buffers[name].view(self._types[name], shape)
        return np.concatenate(parts, out=staged)

    def _reserve(self, name: str, shape: tuple[int, ...]) -> None:
        if self._buffers[name].reserve(math.prod(shape) * self._types[name].itemsize):
            for launch in self._launches.values():
                launch.inputs = {}

    def _choose(self, inputs: Arrays) -> _Launch:
        """Like Triton: of the profiles that hold these shapes, the one whose usual shapes are nearest."""
        sizes = {name: one.tolist() if name in self._on_host else one.shape for name, one in inputs.items()}
        distances = {
            index: sum(
                abs(a - b) for name in sizes for a, b in zip(sizes[name], profile[name].opt, strict=True)
            )
            for index, profile in enumerate(self.engine.profiles)
            if index in self._launches and all(profile[name].holds(sizes[name]) for name in sizes)
        }
        if not distances:
            found = ", ".join(f"{name} {list(size)}" for name, size in sizes.items())
            raise TritonpackError(
                f"no profile of the engine holds {found}", fix="widen the ranges and rebuild"
            )
        return self._launches[min(distances, key=distances.__getitem__)]

    def _bind(self, launch: _Launch, shapes: Shapes) -> None:
        if shapes == launch.inputs and not self._on_host:
            return
        context = launch.context
        for name, shape in shapes.items():
            context.set_input_shape(name, shape)
            context.set_tensor_address(name, self._address(name))
        try:
            context.infer_shapes()
        except RuntimeError:
            launch.inputs = {}
            raise LOG.failure("the engine refuses these shapes") from None
        names = [tensor.name for tensor in self.engine.signature.outputs]
        launch.outputs = {name: tuple(context.get_tensor_shape(name)) for name in names}
        for name, shape in launch.outputs.items():
            if -1 in shape:
                context.set_output_allocator(
                    name, launch.growing.setdefault(name, _GrowingOutput(self._buffers[name]))
                )
            else:
                self._reserve(name, shape)
                context.set_tensor_address(name, self._address(name))
        launch.inputs = shapes

    def _address(self, name: str) -> int:
        return self._buffers[name].host if name in self._on_host else self._buffers[name].device

    def _enqueue(self, launch: _Launch) -> None:
        if not launch.context.execute_async_v3(self.stream):
            raise LOG.failure("the engine failed")
