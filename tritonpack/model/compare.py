"""Compare a model's answer with its reference."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tritonpack.model import dtypes
from tritonpack.model.arrays import Array, Arrays, is_float
from tritonpack.model.boxes import compare_boxes
from tritonpack.model.tolerance import Criteria, FinePart
from tritonpack.records import Record

_LEAST_ATOL = 1e-7
_FAR_SMALLER, _LEEWAY = 20, 4
_MASK_VALUE = -9000


class Comparison(Record):
    mismatches: tuple[str, ...] = ()
    largest_error: float = 0
    """The largest absolute difference in any output."""
    relative_error: float = 0
    """The same, as a share of that output's scale."""

    def __or__(self, other: "Comparison") -> "Comparison":
        return Comparison(
            mismatches=self.mismatches + other.mismatches,
            largest_error=max(self.largest_error, other.largest_error),
            relative_error=max(self.relative_error, other.relative_error),
        )


def compare(actual: Arrays, expected: Arrays, criteria: Criteria) -> Comparison:
    """Every expected output must be there, with its type, its shape and, within tolerance, its values."""
    boxes = criteria.tolerance.boxes
    box_outputs = boxes.outputs if boxes else []
    result = Comparison()
    for name, reference in expected.items():
        unchecked = criteria.tolerance.shapes_only or name in criteria.random_outputs or name in box_outputs
        if problem := _form_problem(actual.get(name), reference, any_size=unchecked):
            result |= Comparison(mismatches=(f'"{name}" {problem}',))
        elif not unchecked and reference.size:
            result |= _compare_values(name, actual[name], reference, criteria)
    if boxes and not result.mismatches and not criteria.tolerance.shapes_only and boxes.output in expected:
        result |= Comparison(mismatches=tuple(compare_boxes(actual, expected, boxes)))
    return result


def output_scales(answers: Iterable[Arrays]) -> dict[str, float]:
    scales: dict[str, float] = {}
    for answer in answers:
        for name, array in answer.items():
            if is_float(array):
                scales[name] = max(scales.get(name, 0), _scale(array))
    return scales


def fine_parts(answers: Sequence[Arrays], joined: Collection[str]) -> dict[str, FinePart]:
    """Of outputs that the graph joins from parts, any part far smaller than the rest, as scores are beside boxes."""
    found = {}
    for name in joined:
        arrays = [
            np.abs(np.nan_to_num(_widen(answer[name])))
            for answer in answers
            if name in answer and is_float(answer[name]) and answer[name].size
        ]
        for axis in range(1, arrays[0].ndim) if arrays else ():
            if len({array.shape[axis] for array in arrays}) > 1:
                continue
            peaks = np.max(
                [np.moveaxis(one, axis, 0).reshape(one.shape[axis], -1).max(1) for one in arrays], 0
            )
            small = peaks < peaks.max() / _FAR_SMALLER
            if small.any() and 0 < _FAR_SMALLER * peaks[small].max() < peaks[~small].min():
                found[name] = FinePart(
                    axis=axis, members=tuple(small.tolist()), scale=_LEEWAY * float(peaks[small].max())
                )
    return found


def _by_part(name: str, scale: float, reference: Array, criteria: Criteria) -> Array:
    part = criteria.fine_parts.get(name)
    if not part or reference.shape[part.axis :][:1] != (len(part.members),):
        return np.array(scale)
    return np.where(part.members, part.scale, scale).reshape(-1, *[1] * (reference.ndim - part.axis - 1))


def _scale(array: Array) -> float:
    """The largest magnitude, leaving out values such as a mask's -1e9 that would excuse any error."""
    values = _widen(array)
    values = values[np.isfinite(values)]
    lowest = float(values.min(initial=0))
    others = float(np.abs(values[values > 0.99 * lowest]).max(initial=0))
    is_mask = lowest < _MASK_VALUE and 0 < 100 * others < -lowest
    return others if is_mask else max(others, -lowest)


def _widen(array: Array) -> Array:
    return np.atleast_1d(array if array.dtype == np.float32 else array.astype(np.float64))


def _form_problem(actual: Array | None, reference: Array, any_size: bool) -> str | None:
    if actual is None:
        return "is missing"
    if actual.dtype != reference.dtype:
        return f"is {dtypes.from_numpy(actual.dtype)}, not {dtypes.from_numpy(reference.dtype)}"
    if actual.ndim != reference.ndim or (actual.shape != reference.shape and not any_size):
        return f"has shape {list(actual.shape)}, not {list(reference.shape)}"
    return None


def _compare_values(name: str, actual: Array, reference: Array, criteria: Criteria) -> Comparison:
    if not is_float(reference):
        return _compare_discrete(name, np.atleast_1d(actual), np.atleast_1d(reference), criteria)
    tolerance = criteria.tolerance
    actual, reference = _widen(actual), _widen(reference)
    scale = max(criteria.scales.get(name, 0), _scale(reference))
    rtol = tolerance.rtol or 0
    atol: Any = tolerance.atol or 0
    if tolerance.rtol is None and tolerance.atol is None:
        rtol, atol = (
            criteria.share,
            np.maximum(criteria.share * _by_part(name, scale, reference, criteria), _LEAST_ATOL),
        )
    with np.errstate(all="ignore"):
        same = (actual == reference) | (np.isnan(actual) & np.isnan(reference))
        error = np.where(same, 0, np.nan_to_num(np.abs(actual - reference), nan=np.inf, posinf=np.inf))
        allowed = atol + rtol * np.nan_to_num(np.abs(reference), posinf=0)
        if reference.shape[-1] == 1 or np.isinf(error).any() or not (tolerance.top_k or tolerance.cosine):
            problem = _describe_worst(actual, reference, np.where(error > allowed, error, 0))
        elif tolerance.top_k:
            problem = _top_k_problem(actual, reference, tolerance.top_k, allowed)
        else:
            problem = _cosine_problem(actual, reference, tolerance.cosine or 1)
    largest = float(error.max())
    return Comparison(
        mismatches=(f'"{name}" {problem}',) if problem else (),
        largest_error=largest,
        relative_error=largest / scale if scale else largest,
    )


def _compare_discrete(name: str, actual: Array, reference: Array, criteria: Criteria) -> Comparison:
    error = (actual != reference).astype(np.float64)
    if reference.dtype.kind in "iu":
        high, low = (pick(actual, reference).astype(np.uint64) for pick in (np.maximum, np.minimum))
        error = (high - low).astype(np.float64)
    excess = np.where(error > (criteria.tolerance.atol or 0), error, 0)
    excused = criteria.share * reference.size if criteria.rounds else 0
    problem = _describe_worst(actual, reference, excess) if np.count_nonzero(excess) > excused else None
    return Comparison(
        mismatches=(f'"{name}" {problem}',) if problem else (), largest_error=float(error.max())
    )


def _describe_worst(actual: Array, reference: Array, excess: Array) -> str | None:
    if not excess.any():
        return None
    index = np.unravel_index(excess.argmax(), excess.shape)
    got, wanted = (_show(array[index]) for array in (actual, reference))
    by = "" if reference.dtype.kind in "Ob" else f" by up to {excess[index]:.3g}"
    counts = f"{np.count_nonzero(excess)} of {excess.size} values"
    return f"differs{by}: at {list(map(int, index))} it is {got}, not {wanted} ({counts} are off)"


def _show(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, np.floating) else str(value)[:80]


def _top_k_problem(actual: Array, reference: Array, k: int, allowed: Array) -> str | None:
    """The same entries must lead, in order. Two may change places only if their reference values nearly tie."""
    ours, theirs = (np.argsort(-array, axis=-1, kind="stable")[..., :k] for array in (actual, reference))
    least = np.take_along_axis(reference - allowed, theirs, -1)
    intruders = (np.take_along_axis(reference, ours, -1) < least).any(-1)
    if not intruders.any():
        return None
    row = np.unravel_index(intruders.argmax(), intruders.shape)
    return f"has top {k} {ours[row].tolist()}, not {theirs[row].tolist()}, in row {list(map(int, row))}"


def _cosine_problem(actual: Array, reference: Array, least: float) -> str | None:
    ours, theirs = (
        np.where(np.isfinite(array), array, 0).astype(np.float64) for array in (actual, reference)
    )
    lengths = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
    similarity = np.where((ours == theirs).all(-1), 1, np.nan_to_num((ours * theirs).sum(-1) / lengths))
    if similarity.min() >= least:
        return None
    row = list(map(int, np.unravel_index(similarity.argmin(), similarity.shape)))
    return f"has a cosine similarity of {similarity.min():.6f} in row {row}, below {least}"
