import pytest

import tritonpack
from tests.support.building import python_model, serving
from tests.support.models import scale, write_model

PROJECT = """# Our models.
[models.double]
source = "double.onnx"  # made by hand
backend = "onnxruntime"

[models.words]
source = "words.onnx"
backend = "onnxruntime"

[models.sleepy]
source = "sleepy"

[models.chain]
steps = ["double"]
max_batch_size = 4
"""
WORDS = "(int64[batch,n] ids, int64[batch,n] mask) => (int64[batch,n] y) { y = Mul(ids, mask) }"
SLEEPY_CONFIG = """
input [{ name: "x" data_type: TYPE_FP32 dims: [1] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [1] }]
"""
SLEEPY = """
import time
class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.05)
        return [pb.InferenceResponse([pb.Tensor("y", np.ones(1, np.float32))]) for _ in requests]
"""


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("load")
    write_model(folder / "double.onnx", scale(2))
    write_model(folder / "words.onnx", WORDS)
    python_model(folder / "sleepy", SLEEPY_CONFIG, SLEEPY)
    (folder / "tritonpack.toml").write_text(PROJECT)
    tritonpack.build(project_dir=folder)
    return folder


@pytest.fixture(scope="session")
def server(project):
    with serving(project / "build", model_control_mode="explicit") as running:
        yield running
