import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as strategies
from hypothesis.strategies import sampled_from

from tritonpack.model.answers import Answers, Case
from tritonpack.model.compare import compare
from tritonpack.model.tolerance import Criteria, Tolerance


def mismatch(actual, expected, dtype=np.float32, criteria=None, **tolerance):
    arrays = [{"y": np.array(values, dtype)} for values in (actual, expected)]
    return "".join(compare(*arrays, criteria or Criteria(tolerance=Tolerance(**tolerance))).mismatches)


def test_a_mismatch_names_the_tensor_the_difference_and_the_place():
    assert mismatch([[1, 2], [3, 4.5]], [[1, 2], [3, 4]]).startswith(
        '"y" differs by up to 0.5: at [1, 1] it is 4.5, not 4'
    )


@pytest.mark.parametrize("size", [1e-4, 1, 1e6])
def test_the_default_scales_with_the_output(size):
    reference = np.array([0, 0.5, -1]) * size
    assert not mismatch(reference + 0.003 * size, reference)
    assert mismatch(reference + 0.05 * size, reference)


def test_a_masks_huge_value_excuses_nothing():
    assert mismatch([1.5, -3.4e38], [1, -3.4e38])
    assert mismatch([1.5, -1e4], [1, -1e4])


def test_nan_matches_only_nan():
    assert not mismatch([np.nan, np.inf, 1], [np.nan, np.inf, 1])
    for actual, expected in [(np.nan, 1), (1, np.nan), (1, np.inf), (-np.inf, np.inf)]:
        for way in ({}, {"top_k": 1}, {"cosine": 0.5}):
            assert mismatch([actual, 5], [expected, 5], **way)


def test_a_stated_tolerance_replaces_the_default():
    assert mismatch([1.001], [1], atol=1e-4)
    assert not mismatch([1.2], [1], rtol=0.3)


def test_integers_are_exact_however_large():
    assert "by up to 1" in mismatch([2**62 + 1], [2**62], np.int64)
    assert "by up to 255" in mismatch([-128], [127], np.int8)
    one_flip = np.arange(200) == 0
    assert mismatch(one_flip, np.zeros(200), np.int64)
    assert not mismatch(one_flip, np.zeros(200), np.int64, Criteria(rounds=True))


def test_top_k():
    assert not mismatch([[9, 0, 7, 1]], [[5, 1, 4, 0]], top_k=2)
    assert not mismatch([[5, 4, 3.99, 0]], [[5, 3.99, 4, 0]], top_k=2)
    assert "has top 2 [0, 1], not [0, 2]" in mismatch([[5, 4, 1, 0]], [[5, 1, 4, 0]], top_k=2)


def test_cosine():
    assert not mismatch([[2, 4], [0, 0]], [[1, 2], [0, 0]], cosine=0.999)
    assert "in row [1]" in mismatch([[1, 2], [0, 0]], [[1, 2], [1, 0]], cosine=0.999)


CAR, DOG, PADDING = [10, 10, 50, 50, 0.9, 2], [60, 60, 90, 99, 0.6, 16], [0] * 6


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ([PADDING, DOG, [10.2, 10, 50, 50.3, 0.88, 2], PADDING], ""),
        ([CAR, DOG, [1, 1, 5, 5, 0.26, 3]], ""),
        ([CAR, PADDING], "lacks box [60.0, 60.0, 90.0, 99.0]"),
        ([CAR, DOG, CAR], "has an extra box"),
        ([CAR, [*DOG[:5], 17]], "class 16"),
        ([[20, 10, 60, 50, 0.9, 2], DOG], "lacks box [10.0"),
    ],
)
def test_boxes_match_by_overlap(found, words):
    message = mismatch([found], [[CAR, DOG, PADDING]], boxes={"output": "y"})
    assert words in message if words else not message


def test_boxes_in_separate_outputs_with_a_count():
    def detections(rows, count):
        table = np.array([rows], np.float32)
        return {"b": table[..., :4], "s": table[..., 4], "c": table[..., 5], "n": np.array([[count]])}

    criteria = Criteria(
        tolerance=Tolerance(boxes={"output": "b", "scores": "s", "classes": "c", "count": "n"})
    )
    assert not compare(detections([DOG, CAR, CAR], 2), detections([CAR, DOG, DOG], 2), criteria).mismatches
    assert compare(detections([DOG, CAR, CAR], 1), detections([CAR, DOG, DOG], 2), criteria).mismatches


@given(
    strategies.arrays(
        sampled_from(["?", "u8", "i4", "f2", "f4", "f8"]), strategies.array_shapes(min_dims=0, min_side=0)
    )
)
def test_stored_answers_come_back_the_same_and_match_themselves(array):
    tensors = {"../a b": array, "text": np.array([b"", b"\xff\0"], dtype=object)}
    (case,) = Answers.parse(Answers([Case(tensors, tensors)], Criteria()).dump(), "memory").cases
    assert case.inputs["../a b"].tobytes() == array.tobytes()
    assert not compare(case.outputs, tensors, Criteria()).mismatches


def test_top_k_holds_a_confident_softmax_to_its_leader():
    assert mismatch([[0, 0.3, 0.3, 0.4]], [[0.997, 0.001, 0.001, 0.001]], top_k=3)
