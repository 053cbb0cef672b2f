"""Try a graph out: as an engine on the GPU, or else on onnxruntime."""

import math
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tritonpack.engine.child import TensorRT
from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.inputs import generate_inputs
from tritonpack.engine.library import require_version
from tritonpack.engine.request import PlanRequest
from tritonpack.model.answers import Case
from tritonpack.model.compare import Comparison
from tritonpack.model.session import Session
from tritonpack.model.tolerance import Criteria, Tolerance
from tritonpack.workflows.build.parity import compare_cases, compare_engine
from tritonpack.workflows.build.references import References

_SECONDS_A_SHAPE = 0.15
_GPU = threading.Lock()
"""Whatever is timed on the GPU, by us or by TensorRT as it picks kernels, needs the GPU to itself."""

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Trial:
    graph: Path
    comparison: Comparison | None = None
    """None where nothing could be run."""
    plan: Path | None = None
    facts: EngineFacts | None = None

    @property
    def passed(self) -> bool:
        return not (self.comparison and self.comparison.mismatches)


def try_on_runtime(graph: Path, cases: Iterable[Case], criteria: Criteria, *, optimize: bool) -> Trial:
    return Trial(graph, compare_cases(Session(graph, optimize=optimize).run, cases, criteria))


@dataclass
class EngineBench:
    tensorrt: TensorRT
    request: PlanRequest
    references: References
    graphs: list[Shapes]
    can_run: bool

    @cached_property
    def _corners(self) -> list[Case]:
        return list(self.references.at_corners(self.request.profiles))

    def attempt(self, graph: Path, folder: Path, criteria: Criteria, *, calibrated: bool = False) -> Trial:
        """Scales that were set on real samples say nothing of generated ones, so only their shapes count."""
        builder, plan = self.tensorrt.builder, folder / "model.plan"
        with _GPU if builder == "tensorrt" else nullcontext():
            network = self.tensorrt.build(replace(self.request, onnx=graph, plan=plan))
        if not self.can_run:
            origin = {"builder": builder, "tensorrt_version": require_version(builder), "gpu": None}
            shape = {"bindings_from": "network", "signature": network, "profiles": self.request.profiles}
            return Trial(graph, None, plan, EngineFacts.model_validate(origin | shape))
        corners, lenient = (
            self._corners,
            criteria.model_copy(update={"tolerance": Tolerance(shapes_only=True)}),
        )
        with _GPU:
            self.load(plan)
            comparison = compare_engine(self.tensorrt, corners, lenient if calibrated else criteria)
            comparison |= compare_engine(self.tensorrt, self.references.cases, criteria)
            options = {
                key: getattr(self.request, key) for key in ("hardware_compatibility", "version_compatible")
            }
            return Trial(graph, comparison, plan, self.tensorrt.facts().model_copy(update=options))

    def load(self, plan: Path) -> None:
        self.tensorrt.load(plan, self.graphs, allow_host_code=self.request.version_compatible)

    def milliseconds(self) -> float:
        """Of the loaded engine: the geometric mean over a lone request, the usual batch and a full one."""
        facts, sizing = self.tensorrt.facts(), self.references.sizing
        sizes: Iterable[int | None] = sizing.batch_sizes or [None]
        with _GPU:
            times = [
                self.tensorrt.time(
                    generate_inputs(facts, size), _SECONDS_A_SHAPE, graph=bool(self.graphs)
                ).p50_ms
                for size in sizes
            ]
        return float(math.prod(times) ** (1 / len(times)))
