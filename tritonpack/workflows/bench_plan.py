from collections.abc import Sequence
from pathlib import Path

from tritonpack.engine.child import TensorRT
from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.facts import EngineFacts, Timing
from tritonpack.engine.inputs import generate_inputs
from tritonpack.engine.library import require_version
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import is_file
from tritonpack.progress import Event, Progress, silent
from tritonpack.records import Record

_COSTLIEST = 15


class PlanPoint(Timing):
    batch_size: int
    transfers: bool
    """Whether the copies to and from the GPU count."""
    throughput: float
    """Inferences a second, one batch at a time."""


class LayerTime(Record):
    name: str
    ms: float
    share: float


class PlanBenchmark(Record):
    engine: EngineFacts
    points: tuple[PlanPoint, ...]
    layers: tuple[LayerTime, ...] = ()
    """The costliest, at the largest batch size."""


def bench_plan(
    plan: str | Path,
    *,
    batch_sizes: Sequence[int] = (),
    layers: bool = False,
    cuda_graphs: bool = True,
    seconds: float = 0.5,
    plugins: Sequence[str | Path] = (),
    version_compatible: bool = False,
    progress: Progress = silent,
) -> PlanBenchmark:
    """Time a plan on this machine's GPU, for `seconds` a point. By default, at each profile's own batch sizes."""
    path = Path(plan)
    if not is_file(path):
        raise UsageError("there is no such file", where=path, fix="check the path of the plan")
    header = read_plan_header(path)
    if not header.builder or header.offset:
        raise UsageError("this is not a TensorRT plan", where=path, fix="make one with  tritonpack build")
    require_version(header.builder)
    if not find_gpu():
        raise TritonpackError(
            "timing a plan takes a GPU, and this machine has none", where=path, fix="run it on one"
        )
    with TensorRT(header.builder, list(map(Path, plugins))) as tensorrt:
        tensorrt.load(path, allow_host_code=version_compatible)
        facts, points = tensorrt.facts(), []
        firsts = [next(iter(profile.values())) for profile in facts.profiles]
        sizes = sorted(
            set(batch_sizes) or {shape[0] for one in firsts for shape in (one.min, one.opt, one.max)} - {0}
        )
        for done, size in enumerate(sizes):
            progress(Event("timing the engine", done, len(sizes)))
            for transfers in (False, True):
                timing = tensorrt.time(
                    generate_inputs(facts, size), seconds, transfers=transfers, graph=cuda_graphs
                )
                points.append(
                    PlanPoint(
                        **dict(timing),
                        batch_size=size,
                        transfers=transfers,
                        throughput=1000 * size / timing.p50_ms,
                    )
                )
        times = tensorrt.time_layers(generate_inputs(facts, sizes[-1])) if layers else {}
    costliest = sorted(times, key=times.__getitem__, reverse=True)[:_COSTLIEST]
    listed = [
        LayerTime(name=name, ms=times[name], share=times[name] / (sum(times.values()) or 1))
        for name in costliest
    ]
    return PlanBenchmark(engine=facts, points=tuple(points), layers=tuple(listed))
