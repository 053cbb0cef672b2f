import json

import numpy as np
import onnx
import pytest
from hypothesis import given, strategies

from tests.support.building import refusal
from tests.support.models import parse_model, write_model
from tritonpack.errors import TritonpackError
from tritonpack.model.onnx_file import read_onnx
from tritonpack.model.sample_files import read_samples
from tritonpack.model.signature import Signature, Tensor
from tritonpack.model.study import Study


def test_generated_indices_stay_inside_their_tables_and_masks_are_usable(tmp_path):
    graph = """(int32[N,T] kinds, int64[N,T] attention_mask) => (float[N,T] y) <float[2] table = {1, 2}> {
        wide = Cast<to = 7>(kinds)
        y = Gather(table, wide)
    }"""
    inputs = Study(read_onnx(write_model(tmp_path / "m.onnx", graph))).generated({"N": 40, "T": 30}).inputs
    assert set(inputs["kinds"].ravel()) == {0, 1}
    mask = inputs["attention_mask"]
    assert mask[:, :15].all()
    assert not mask.all()
    assert (np.diff(mask) <= 0).all()


def test_generated_values_avoid_nan_and_sizes_are_found(tmp_path):
    graph = """(float[N,C,H,W] x) => (float[N,1,?,?] y) <int64[4] size = {1, 3, 33, 33}> {
        kernel = ConstantOfShape(size)
        logs = Log(x)
        y = Conv(logs, kernel)
    }"""
    case = Study(read_onnx(write_model(tmp_path / "m.onnx", graph))).example
    assert case.inputs["x"].shape == (1, 3, 224, 224)
    assert np.isfinite(case.outputs["y"]).all()


def signature(shape, dtype="FP32"):
    return Signature(
        inputs=(Tensor(name="x", dtype=dtype, shape=shape),),
        outputs=(Tensor(name="y", dtype="FP32", shape=(1,)),),
    )


@pytest.mark.parametrize(
    ("saved", "model", "requests"),
    [
        ((5, 4), ("n", 4), [(5, 4)]),
        ((4,), ("n", 4), [(1, 4)]),
        ((2, 4), (1, 4), [(1, 4)] * 2),
        ((2, 3, 4), (3, 4), [(3, 4)] * 2),
        ((3,), ("n", 1), [(3, 1)]),
        ((), (), [()]),
        ((2,), (), [()] * 2),
    ],
)
def test_samples_are_fitted_to_the_model(tmp_path, saved, model, requests):
    np.savez(tmp_path / "s.npz", x=np.ones(saved))
    cases = read_samples(tmp_path / "s.npz", signature(model))
    assert [(case.inputs["x"].shape, case.inputs["x"].dtype) for case in cases] == [
        (one, "f4") for one in requests
    ]


@pytest.mark.parametrize(
    ("arrays", "dtype", "words"),
    [
        ({"xx": [[1] * 4]}, "FP32", 'did you mean "x"?'),
        ({"x": [[1] * 5]}, "FP32", "[1, 5] does not fit"),
        ({"x": [[0.5] * 4]}, "INT64", "values do not fit"),
        ({"x": [[300] * 4]}, "UINT8", "values do not fit"),
        ({"x": [[1e9] * 4]}, "FP16", "values do not fit"),
        ({"x": np.array([[{}] * 4], dtype=object)}, "BYTES", "allow_pickle"),
    ],
)
def test_samples_that_do_not_fit(tmp_path, arrays, dtype, words):
    np.savez(tmp_path / "s.npz", **arrays)
    assert words in str(refusal(read_samples, tmp_path / "s.npz", signature(("n", 4), dtype)))


def test_a_kserve_request_with_its_reply_saved_on_windows(tmp_path):
    request = {
        "inputs": [{"name": "x", "datatype": "BYTES", "shape": [2, 1], "data": ["é", "b"]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1], "data": [3]}],
    }
    text = json.dumps(request, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "s.json").write_bytes(text.encode("utf-8-sig"))
    (case,) = read_samples(tmp_path / "s.json", signature(("n", 1), "BYTES"))
    assert (case.inputs["x"].tolist(), case.outputs["y"].tolist()) == ([["é".encode()], [b"b"]], [3])


def test_weights_are_skipped_wherever_they_are(tmp_path):
    model = parse_model(
        "(float[1] x) => (float[1] y) { c = Constant<value = float[1] {0}>()\n y = Add(x, c) }"
    )
    large = onnx.numpy_helper.from_array(np.ones(2**18, np.float32), "w")
    model.graph.initializer.append(large)
    model.graph.node[0].attribute[0].t.CopyFrom(large)
    onnx.save(model, tmp_path / "m.onnx")
    skeleton = read_onnx(tmp_path / "m.onnx").skeleton
    assert skeleton.ByteSize() < 1000
    assert list(skeleton.graph.initializer[0].dims) == [2**18]


@given(strategies.data())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, data):
    content = bytearray(parse_model("(float[N,2] x) => (float[N,2] y) { y = Abs(x) }").SerializeToString())
    content[data.draw(strategies.integers(0, len(content) - 1))] = data.draw(strategies.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(content)
    try:
        assert read_onnx(path).signature.outputs
    except TritonpackError as error:
        assert error.fix  # noqa: PT017
