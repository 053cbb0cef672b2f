"""The cases that an ONNX model's build is held to, and how closely."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tritonpack.engine.facts import Profile
from tritonpack.errors import TritonpackError, UsageError, suggest
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Arrays
from tritonpack.model.batching import batch_dims
from tritonpack.model.boxes import holds_a_box
from tritonpack.model.compare import fine_parts, output_scales
from tritonpack.model.input_roles import joined_outputs
from tritonpack.model.sample_files import split_batches
from tritonpack.model.signature import Signature
from tritonpack.model.study import Corner, Study, sizes_of
from tritonpack.model.tolerance import DEFAULT_SHARE, Criteria, Precision, Tolerance
from tritonpack.project.models import Model
from tritonpack.workflows.build.compiled import answers_to_keep
from tritonpack.workflows.build.ranges import Sizing

CORNERS: tuple[Corner, ...] = ("min", "opt", "max")


@dataclass(frozen=True)
class References:
    study: Study
    sizing: Sizing
    cases: list[Case]
    """The user's samples, or else a few generated ones."""

    def criteria(self, tolerance: Tolerance, precision: Precision) -> Criteria:
        return Criteria(
            tolerance=tolerance,
            share=max(DEFAULT_SHARE[precision], DEFAULT_SHARE[self.study.precision]),
            scales=output_scales(case.outputs for case in self.cases),
            fine_parts=fine_parts([case.outputs for case in self.cases], joined_outputs(self.study.model)),
            random_outputs=self.study.random_outputs,
            rounds=self.study.computes_in_floats,
        )

    def at_corners(self, profiles: Sequence[Profile]) -> Iterator[Case]:
        """At the smallest and largest shapes and at each profile's usual ones, where inputs can be generated."""
        if not self.study.generator:
            return
        ranges, inputs = self.sizing.ranges.items(), self.study.signature.inputs
        wanted: list[tuple[Corner, dict[str, int]]] = [
            (one, {name: getattr(sizes, one) for name, sizes in ranges}) for one in CORNERS
        ]
        for profile in profiles:
            pairs = (
                pair for one in inputs for pair in zip(one.shape or (), profile[one.name].opt, strict=False)
            )
            wanted.append(("opt", {dim: size for dim, size in pairs if isinstance(dim, str)}))
        seen = []
        for corner, sizes in reversed(wanted):
            if (key := (sizes, corner if self.study.shape_values else None)) not in seen:
                seen.append(key)
                yield self.study.generated(sizes, corner, seed=len(seen) + 10)

    def requests(self, *, real_only: bool) -> list[Arrays]:
        """For seeing how large values get. Generated ones add padding, which the user's samples may lack."""
        if not self.study.session:
            return []
        requests = [case.inputs for case in self.cases]
        if self.study.given and self.study.generator and not real_only:
            batch = dict.fromkeys(batch_dims(self.study.signature), 3) if self.sizing.max_batch_size else {}
            with suppress(TritonpackError):
                requests.append(self.study.generated(batch, seed=1).inputs)
        return requests

    def require_substance(self, name: str, settings: Model) -> None:
        """The source must run at the ends of its ranges, and a detector's samples must show it something."""
        lone = dict.fromkeys(batch_dims(self.study.signature), 1) if self.sizing.max_batch_size else {}
        for corner in CORNERS[::2] if self.study.generator and settings.dims else ():
            self.study.generated(
                {dim: getattr(sizes, corner) for dim, sizes in settings.dims.items()} | lone, corner
            )
        boxes = settings.tolerance.boxes
        kept = answers_to_keep(self.cases, self.sizing.max_batch_size, Criteria()).cases
        if boxes and not any(holds_a_box(case.outputs, boxes) for case in kept):
            problem = (
                f"models.{name}: the model finds no box in the first samples, so there is nothing to compare"
            )
            raise UsageError(problem, fix="give `samples` that start with images in which it finds something")

    def accepts_zeros(self) -> bool:
        if self.study.session and not self.study.shape_values:
            with suppress(TritonpackError):
                inputs = self.cases[0].inputs.items()
                self.study.run(
                    {name: np.full_like(one, b"" if one.dtype == object else 0) for name, one in inputs}
                )
                return True
        return False


def gather_references(study: Study, sizing: Sizing) -> References:
    if study.given:
        given = split_batches(study.given, sizing.max_batch_size)
        for case in given:
            _require_within_ranges(study, sizing, case)
        return References(study, sizing, [study.answered(case) for case in given])
    cases = [study.example]
    if sizing.max_batch_size:
        batch = dict.fromkeys(batch_dims(study.signature), min(3, sizing.max_batch_size))
        cases.append(study.generated(batch, seed=1))
    else:
        with suppress(TritonpackError):  # a graph may accept the first values by luck
            cases += [study.generated({}, seed=seed) for seed in (1, 2)]
    return References(study, sizing, cases)


def check_box_outputs(name: str, tolerance: Tolerance, signature: Signature) -> None:
    if not tolerance.boxes:
        return
    where, outputs = f"models.{name}.tolerance.boxes", {tensor.name: tensor for tensor in signature.outputs}
    for output in tolerance.boxes.outputs:
        if output not in outputs:
            raise UsageError(f'{where}: the model has no output "{output}"', fix=suggest(output, outputs))
    table = outputs[tolerance.boxes.output]
    if len(table.dims) not in (2, 3) or table.dims[-1] not in (-1, 4, 5, 6):
        fix = "name the output whose rows are a box, or a box, a score and a class"
        raise UsageError(f"{where}: {table} is not a table of boxes", fix=fix)


def _require_within_ranges(study: Study, sizing: Sizing, case: Case) -> None:
    for dim, size in sizes_of(study.signature, case.inputs).items():
        if dim in sizing.ranges and not sizing.ranges[dim].min <= size <= sizing.ranges[dim].max:
            problem = f'a sample has "{dim}" = {size}, outside its range {sizing.ranges[dim]}'
            raise UsageError(problem, where=study.samples, fix="widen the range, or change the sample")
