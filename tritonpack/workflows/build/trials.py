"""Try a graph out: as an engine on the GPU, or else on onnxruntime."""

import statistics
import threading
from collections.abc import Iterable, Sequence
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
from tritonpack.model.arrays import Arrays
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
    graphs: Sequence[Shapes] = ()
    """The shapes for which CUDA graphs may be used."""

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
            return Trial(graph, None, plan, EngineFacts.model_validate(origin | shape), self.graphs)
        corners, lenient = (
            self._corners,
            criteria.model_copy(update={"tolerance": Tolerance(shapes_only=True)}),
        )
        with _GPU:
            self.load(plan, self.graphs)
            graphs = (
                self.graphs
                if self.graphs and all(map(self.tensorrt.replays_faithfully, self._usual_inputs()))
                else []
            )
            if graphs != self.graphs:
                self.load(plan, graphs)
            comparison = compare_engine(self.tensorrt, corners, lenient if calibrated else criteria)
            comparison |= compare_engine(self.tensorrt, self.references.cases, criteria)
            options = {
                key: getattr(self.request, key) for key in ("hardware_compatibility", "version_compatible")
            }
            return Trial(graph, comparison, plan, self.tensorrt.facts().model_copy(update=options), graphs)

    def load(self, plan: Path, graphs: Sequence[Shapes]) -> None:
        self.tensorrt.load(plan, graphs, allow_host_code=self.request.version_compatible)

    def milliseconds(self, trial: Trial) -> float:
        """Of the trial that is loaded: the geometric mean over its usual inputs."""
        with _GPU:
            times = [
                self.tensorrt.time(one, _SECONDS_A_SHAPE, graph=bool(trial.graphs))
                for one in self._usual_inputs()
            ]
        return statistics.geometric_mean(time.p50_ms for time in times)

    def _usual_inputs(self) -> list[Arrays]:
        """A full batch, the usual one and a lone request."""
        facts = self.tensorrt.facts()
        return [generate_inputs(facts, size) for size in self.references.sizing.batch_sizes[::-1] or [None]]
