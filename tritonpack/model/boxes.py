"""Compare a detector's boxes by overlap, whatever their order and padding."""

from collections.abc import Iterator

import numpy as np

from tritonpack.model.arrays import Array, Arrays
from tritonpack.model.tolerance import Boxes

_SCORE, _CLASS = 4, 5


def compare_boxes(actual: Arrays, expected: Arrays, boxes: Boxes) -> Iterator[str]:
    ours, theirs = _detections(actual, boxes), _detections(expected, boxes)
    if len(ours) != len(theirs):
        yield f'"{boxes.output}" holds {len(ours)} images, not {len(theirs)}'
        return
    for image, (found, wanted) in enumerate(zip(ours, theirs, strict=True)):
        for verb, these, others in (("lacks", wanted, found), ("has an extra", found, wanted)):
            if (box := _first_unmatched(these, others, boxes)) is not None:
                corners = [round(value, 2) for value in box[:4].tolist()]
                details = f"score {box[_SCORE]:.2f}, class {box[_CLASS]:g}"
                yield f'"{boxes.output}" {verb} box {corners} ({details}) in image {image}'


def holds_a_box(outputs: Arrays, boxes: Boxes) -> bool:
    images = _detections(outputs, boxes) if outputs.keys() >= set(boxes.outputs) else []
    return any((image[:, _SCORE] >= boxes.min_score + boxes.score_slack).any() for image in images)


def _detections(outputs: Arrays, boxes: Boxes) -> list[Array]:
    """For each image, its rows of four corners, a score and a class, without the padding."""
    table = outputs[boxes.output].astype(np.float64)
    table = table if table.ndim == 3 else table[np.newaxis]
    rows = np.zeros((*table.shape[:2], 6))
    rows[..., _SCORE] = 1
    rows[..., : table.shape[-1]] = table[..., :6]
    for column, name in ((_SCORE, boxes.scores), (_CLASS, boxes.classes)):
        if name:
            rows[..., column] = outputs[name].reshape(rows.shape[:2])
    if boxes.layout == "center":
        centre, half = rows[..., :2].copy(), rows[..., 2:4] / 2
        rows[..., :2], rows[..., 2:4] = centre - half, centre + half
    counts = outputs[boxes.count].ravel() if boxes.count else [None] * len(rows)
    images = [
        image[: None if count is None else int(count)] for image, count in zip(rows, counts, strict=True)
    ]
    return [image[(image[:, 2:4] > image[:, :2]).all(-1)] for image in images]


def _first_unmatched(these: Array, others: Array, boxes: Boxes) -> Array | None:
    """Each of `others` can stand for only one of `these`. Boxes below `min_score` need no partner."""
    free = np.ones(len(others), bool)
    confident = these[these[:, _SCORE] >= boxes.min_score]
    for box in confident[np.argsort(-confident[:, _SCORE])]:
        alike = (others[:, _CLASS] == box[_CLASS]) & (
            abs(others[:, _SCORE] - box[_SCORE]) <= boxes.score_slack
        )
        overlap = np.where(free & alike, _overlap(box, others), 0)
        if overlap.max(initial=0) >= boxes.iou:
            free[overlap.argmax()] = False
        elif box[_SCORE] >= boxes.min_score + boxes.score_slack:  # nearer, the model's own cut may drop it
            return np.asarray(box)
    return None


def _overlap(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(-1)
    return np.asarray(shared / (areas - shared))
