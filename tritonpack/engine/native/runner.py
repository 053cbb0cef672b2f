"""Run an engine."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tritonpack.engine import cuda
from tritonpack.engine.native.api import IS_RTX, LOG, trt
from tritonpack.engine.native.engine import Engine
from tritonpack.engine.request import Repeats
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Array, Arrays, numpy_type

Shapes = Mapping[str, tuple[int, ...]]
Key = frozenset[tuple[str, tuple[int, ...]]]

_REPEATS = 10
_AT_ONCE = nullcontext()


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
class Launch:
    """One execution context, and the shapes to which it is set."""

    context: Any
    inputs: Shapes = field(default_factory=dict)
    outputs: Shapes = field(default_factory=dict)
    growing: dict[str, _GrowingOutput] = field(default_factory=dict)


class Runner:
    """One instance of an engine: a stream, buffers, and an execution context for each profile."""

    def __init__(self, engine: Engine, profiles: Sequence[int] = (), graphs: Iterable[Shapes] = ()) -> None:
        """Inputs of the shapes in `graphs` are run by a CUDA graph from their second time on."""
        self.engine = engine
        self.stream = int(cuda.call("cuStreamCreate", 1))
        self._types = {tensor.name: numpy_type(tensor.dtype) for tensor in engine.signature.tensors}
        self._buffers = {name: cuda.Buffer() for name in self._types}
        self._on_host = {tensor.name for tensor in engine.signature.tensors if tensor.is_shape_tensor}
        self._profiles = list(profiles or range(len(engine.profiles)))
        self._launches: dict[tuple[int, bool], Launch] = {}
        self._graph_keys = set() if self._on_host else {frozenset(shapes.items()) for shapes in graphs}
        self._graphs: dict[Key, tuple[cuda.Graph, Arrays]] = {}

    def start_all(self) -> None:
        """Make the execution contexts now, and not when a request first needs one."""
        for profile in self._profiles:
            self._launch(profile, specialised=False)

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.size for buffer in self._buffers.values())

    def run(
        self, pieces: Mapping[str, Sequence[Array]], turn: AbstractContextManager[None] = _AT_ONCE
    ) -> Arrays:
        """Join each input's pieces along axis 0 and run once. The next run overwrites the result.

        `turn` is held while the GPU computes. The inputs go up before it, beside another instance's work.
        """
        cuda.call("cuCtxSetCurrent", self.engine.cuda_context)
        inputs = self.stage(pieces)
        key = _key(inputs)
        self._upload(dict(key))
        cuda.call("cuStreamSynchronize", self.stream)
        with turn:
            if key in self._graphs:
                graph, outputs = self._graphs[key]
                graph.launch()
            else:
                launch = self.bind(inputs, specialised=key in self._graph_keys)
                outputs = self.enqueue(launch, upload=False)
                if key in self._graph_keys:
                    self._capture(key, launch, outputs)
            cuda.call("cuStreamSynchronize", self.stream)
        return outputs

    def stage(self, pieces: Mapping[str, Sequence[Array]]) -> Arrays:
        return {name: self._stage(name, parts) for name, parts in pieces.items()}

    def bind(self, inputs: Arrays, *, specialised: bool) -> Launch:
        launch = self._launch(self._choose(inputs), specialised and IS_RTX)
        shapes = {name: array.shape for name, array in inputs.items()}
        if shapes == launch.inputs and not self._on_host:
            return launch
        context, launch.inputs = launch.context, {}
        for name, shape in shapes.items():
            context.set_input_shape(name, shape)
            context.set_tensor_address(name, self._address(name))
        try:
            context.infer_shapes()
        except RuntimeError:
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
        return launch

    def enqueue(self, launch: Launch, *, upload: bool = True, download: bool = True) -> Arrays:
        """Put one run on the stream. The arrays are filled once the stream has got through it."""
        if upload:
            self._upload(launch.inputs)
        if not launch.context.execute_async_v3(self.stream):
            raise LOG.failure("the engine failed")
        outputs = {}
        for name, shape in launch.outputs.items() if download else ():
            buffer = self._buffers[name]
            outputs[name] = buffer.view(
                self._types[name], launch.growing[name].shape if -1 in shape else shape
            )
            if name not in self._on_host:
                cuda.call("cuMemcpyDtoHAsync", buffer.host, buffer.device, outputs[name].nbytes, self.stream)
        return outputs

    def record(self, launch: Launch, *, upload: bool = True, download: bool = True) -> cuda.Graph | None:
        """None where the engine has to wait for the GPU in the middle of a run, which no graph can."""
        if launch.growing or self._on_host:
            return None
        return cuda.record_graph(self.stream, lambda: self.enqueue(launch, upload=upload, download=download))

    def repeat(self, inputs: Arrays) -> Repeats:
        """Run the same inputs many times, with the kernels that `run` would use. In a graph they follow each
        other with no gap, so a shape that has one is run both ways."""
        staged = self.stage({name: [array] for name, array in inputs.items()})
        has_graph = _key(staged) in self._graph_keys
        launch = self.bind(staged, specialised=has_graph)
        outputs = self.enqueue(launch)
        if launch.growing:
            return Repeats([], False)
        graph, answers = self.record(launch, upload=False) if has_graph else None, {}
        ways: list[Callable[[], object]] = [partial(self.enqueue, launch)]
        for work in [*ways, graph.launch] if graph else ways:
            for _ in range(_REPEATS):
                work()
                cuda.call("cuStreamSynchronize", self.stream)
                copy = {name: array.copy() for name, array in outputs.items()}
                answers[tuple(array.tobytes() for array in copy.values())] = copy
        return Repeats(list(answers.values()), graph is not None or not has_graph)

    def _upload(self, shapes: Shapes) -> None:
        for name in shapes.keys() - self._on_host:
            buffer, size = self._buffers[name], math.prod(shapes[name]) * self._types[name].itemsize
            cuda.call("cuMemcpyHtoDAsync", buffer.device, buffer.host, size, self.stream)

    def _capture(self, key: Key, launch: Launch, outputs: Arrays) -> None:
        if graph := self.record(launch, upload=False):
            self._graphs[key] = graph, outputs
        else:
            self._graph_keys.clear()

    def _launch(self, profile: int, specialised: bool) -> Launch:
        if (profile, specialised) not in self._launches:
            context = self.engine.create_context(specialised=specialised)
            if not context.set_optimization_profile_async(profile, self.stream):
                raise LOG.failure(f"the engine cannot use profile {profile}")
            self._launches[profile, specialised] = Launch(context)
        return self._launches[profile, specialised]

    def _stage(self, name: str, parts: Sequence[Array]) -> Array:
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        self._reserve(name, shape)
        return np.concatenate(parts, out=self._buffers[name].view(self._types[name], shape))

    def _reserve(self, name: str, shape: tuple[int, ...]) -> None:
        if self._buffers[name].reserve(math.prod(shape) * self._types[name].itemsize):
            self._graphs.clear()  # they hold the old addresses, as the contexts do
            for launch in self._launches.values():
                launch.inputs = {}

    def _choose(self, inputs: Arrays) -> int:
        """Like Triton: of the profiles that hold these shapes, the one whose usual shapes are nearest."""
        sizes = {name: one.tolist() if name in self._on_host else one.shape for name, one in inputs.items()}
        distances = {
            index: sum(
                abs(a - b) for name in sizes for a, b in zip(sizes[name], profile[name].opt, strict=True)
            )
            for index, profile in enumerate(self.engine.profiles)
            if index in self._profiles and all(profile[name].holds(sizes[name]) for name in sizes)
        }
        if not distances:
            found = ", ".join(f"{name} {list(size)}" for name, size in sizes.items())
            raise TritonpackError(
                f"no profile of the engine holds {found}", fix="widen the ranges and rebuild"
            )
        return min(distances, key=distances.__getitem__)

    def _address(self, name: str) -> int:
        return self._buffers[name].host if name in self._on_host else self._buffers[name].device


def _key(inputs: Arrays) -> Key:
    return frozenset((name, array.shape) for name, array in inputs.items())
