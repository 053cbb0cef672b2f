"""Time an engine on the GPU's own clock."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import SupportsFloat

import numpy as np

from tritonpack.engine import cuda
from tritonpack.engine.facts import Timing
from tritonpack.engine.native.api import trt
from tritonpack.engine.native.runner import Launch, Runner
from tritonpack.model.arrays import Arrays, numpy_type

_WARM_UP_SHARE = 0.25
_FEWEST_RUNS, _PROFILED_RUNS = 20, 20


def time_engine(runner: Runner, inputs: Arrays, seconds: float, *, transfers: bool, graph: bool) -> Timing:
    """One run at a time, each awaited, as a lone client would see it."""
    launch = _prepared(runner, inputs)
    copies = {"upload": transfers, "download": transfers}
    recorded = runner.record(launch, **copies) if graph else None
    work = recorded.launch if recorded else partial(runner.enqueue, launch, **copies)
    _milliseconds(work, runner.stream, seconds * _WARM_UP_SHARE)
    p50, p95, p99 = np.percentile(_milliseconds(work, runner.stream, seconds), [50, 95, 99])
    shapes = {**launch.inputs, **launch.outputs}
    buffers = sum(
        abs(math.prod(shapes[one.name])) * numpy_type(one.dtype).itemsize
        for one in runner.engine.signature.tensors
    )
    activations = runner.engine.native.get_device_memory_size_for_profile_v2(
        launch.context.active_optimization_profile
    )
    memory = runner.engine.weight_bytes + activations + buffers
    return Timing(p50_ms=p50, p95_ms=p95, p99_ms=p99, memory=memory)


def time_layers(runner: Runner, inputs: Arrays) -> dict[str, float]:
    """Mean milliseconds by layer. A context keeps its profiler for good, so the runner is of no use after."""
    launch = _prepared(runner, inputs)
    launch.context.profiler = profiler = _Profiler()
    for _ in range(_PROFILED_RUNS):
        runner.enqueue(launch, upload=False, download=False)
        cuda.call("cuStreamSynchronize", runner.stream)
    return {layer: total / _PROFILED_RUNS for layer, total in profiler.totals.items()}


def _prepared(runner: Runner, inputs: Arrays) -> Launch:
    launch = runner.bind(runner.stage({name: [array] for name, array in inputs.items()}), specialised=True)
    runner.enqueue(launch)
    return launch


def _milliseconds(work: Callable[[], object], stream: int, seconds: float) -> list[float]:
    start, end = (cuda.call("cuEventCreate", 0) for _ in range(2))
    times: list[float] = []
    deadline = time.monotonic() + seconds
    while len(times) < _FEWEST_RUNS or time.monotonic() < deadline:
        cuda.call("cuEventRecord", start, stream)
        work()
        cuda.call("cuEventRecord", end, stream)
        cuda.call("cuEventSynchronize", end)
        times.append(cuda.call("cuEventElapsedTime", start, end))
    return times


class _Profiler(trt.IProfiler):
    def __init__(self) -> None:
        trt.IProfiler.__init__(self)
        self.totals: dict[str, float] = defaultdict(float)

    def report_layer_time(self, layer_name: str, ms: SupportsFloat) -> None:
        self.totals[layer_name] += float(ms)
