"""Try a graph out: as an engine on the GPU, or else on onnxruntime."""

import statistics
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from tritonpack.engine.child import TensorRT
from tritonpack.engine.facts import EngineFacts, Profile
from tritonpack.engine.inputs import generate_inputs
from tritonpack.engine.library import require_version
from tritonpack.engine.request import PlanRequest, Repeats
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Arrays
from tritonpack.model.compare import Comparison, compare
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
    varies: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not (self.comparison and self.comparison.mismatches)


def try_on_runtime(graph: Path, cases: Iterable[Case], criteria: Criteria, *, optimize: bool) -> Trial:
    return Trial(graph, compare_cases(Session(graph, optimize=optimize).run, cases, criteria))


@dataclass
class EngineBench:
    tensorrt: TensorRT
    request: PlanRequest
    whole_range: Profile
    references: References
    graphs: list[Shapes]
    can_run: bool

    @cached_property
    def _corners(self) -> list[Case]:
        return list(self.references.at_corners(self.request.profiles))

    def attempt(self, graph: Path, folder: Path, criteria: Criteria, *, calibrated: bool = False) -> Trial:
        """An engine whose answers vary is built again with one profile, for which TensorRT picks other kernels."""
        request = replace(self.request, onnx=graph, plan=folder / "model.plan")
        trial = self._attempt(request, criteria, calibrated)
        if trial.varies and len(request.profiles) > 1:
            trial = self._attempt(replace(request, profiles=(self.whole_range,)), criteria, calibrated)
            return replace(
                trial, warnings=("it has one profile: with several, its answers varied from run to run",)
            )
        return trial

    def _attempt(self, request: PlanRequest, criteria: Criteria, calibrated: bool) -> Trial:
        builder = self.tensorrt.builder
        with _GPU if builder == "tensorrt" else nullcontext():
            network = self.tensorrt.build(request)
        if not self.can_run:
            origin = {"builder": builder, "tensorrt_version": require_version(builder), "gpu": None}
            shape = {"bindings_from": "network", "signature": network, "profiles": request.profiles}
            return Trial(
                request.onnx, None, request.plan, EngineFacts.model_validate(origin | shape), self.graphs
            )
        # Scales that were set on real samples say nothing of generated ones, so there only shapes count.
        at_corners = (
            criteria.model_copy(update={"tolerance": Tolerance(shapes_only=True)}) if calibrated else criteria
        )
        corners = self._corners
        with _GPU:
            self.load(request.plan, self.graphs)
            repeats = [self.tensorrt.repeat(inputs) for inputs in self._usual_inputs()]
            variation = _variation(repeats, criteria)
            comparison = variation | compare_engine(self.tensorrt, corners, at_corners)
            comparison |= compare_engine(self.tensorrt, self.references.cases, criteria)
            options = {key: getattr(request, key) for key in ("hardware_compatibility", "version_compatible")}
            facts = self.tensorrt.facts().model_copy(update=options)
        graphs = self.graphs if all(one.fits_a_graph for one in repeats) else []
        return Trial(request.onnx, comparison, request.plan, facts, graphs, varies=bool(variation.mismatches))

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


def _variation(repeats: Sequence[Repeats], criteria: Criteria) -> Comparison:
    """A race between an engine's kernels may pass a single comparison, and then show under load."""
    differences = (
        f"its answers vary from run to run: {mismatch}"
        for one in repeats
        for later in one.answers[1:]
        for mismatch in compare(later, one.answers[0], criteria).mismatches
    )
    return Comparison(mismatches=tuple(islice(differences, 1)))
