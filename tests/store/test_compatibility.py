"""What a target cannot load is refused before any upload."""

import pytest

import tritonpack
from tests.store.repos import TENSORS, plain_model, seal, write
from tests.support.models import scale, write_model
from tritonpack import TritonpackError, UsageError
from tritonpack.engine.facts import EngineFacts, Gpu, ShapeRange
from tritonpack.model.signature import Signature, Tensor
from tritonpack.repository.compatibility import Needs, Platform, objections
from tritonpack.repository.config import parse_config

PLAN = {"builder": "tensorrt", "tensorrt": "10.13.3.9", "compute_capability": "8.6"}
RTX = {"builder": "tensorrt-rtx", "tensorrt": "1.6.1"}
REFUSED, WARNED, FINE = [True], [False], []


@pytest.mark.parametrize(
    ("needs", "platform", "verdict"),
    [
        (PLAN, {}, FINE),
        (PLAN, {"gpus": ["8.6"], "tensorrt": "10.13"}, FINE),
        (PLAN, {"gpus": ["8.6", "7.5"]}, REFUSED),
        (PLAN | {"hardware_compatibility": "ampere-plus"}, {"gpus": ["10.0"]}, FINE),
        (PLAN | {"hardware_compatibility": "ampere-plus"}, {"gpus": ["7.5"]}, REFUSED),
        (PLAN, {"tensorrt": "10.13.2"}, REFUSED),
        (PLAN | {"version_compatible": True}, {"tensorrt": "10.16"}, FINE),
        (PLAN | {"version_compatible": True}, {"tensorrt": "10.9"}, REFUSED),
        (PLAN, {"triton": "25.10"}, FINE),
        (PLAN, {"triton": "25.06"}, REFUSED),
        (PLAN, {"triton": "25.12"}, WARNED),
        (PLAN, {"triton": "26.07"}, REFUSED),
        (PLAN, {"triton": "31.01"}, WARNED),
        (PLAN, {"triton": "25.06", "tensorrt": "10.13.3"}, FINE),
        (PLAN, {"tensorrt": "rtx"}, REFUSED),
        ({"builder": "tensorrt"}, {"tensorrt": "11"}, WARNED),
        (PLAN | {"instance_memory": 2**34}, {"gpu_memory": 2**33}, REFUSED),
        (RTX, {}, REFUSED),
        (RTX, {"tensorrt": "rtx", "gpus": ["8.9"]}, FINE),
        ({"onnx_ir": 9, "onnx_opset": 19}, {"triton": "24.01"}, FINE),
        ({"onnx_ir": 9, "onnx_opset": 20}, {"triton": "24.01"}, REFUSED),
        ({"onnx_ir": 13}, {"triton": "26.07"}, WARNED),
    ],
)
def test_verdicts(needs, platform, verdict):
    found = objections({"model.plan": Needs(**needs)}, parse_config(b"", ""), Platform(**platform))
    assert [objection.certain for objection in found] == verdict


def test_each_gpu_is_judged_by_its_own_plan():
    config = parse_config(b'cc_model_filenames { key: "8.6" value: "a.plan" }', "")
    found = objections({"a.plan": Needs(**PLAN)}, config, Platform(gpus=["8.6", "9.0"]))
    assert [objection.problem for objection in found] == ["there is no plan for the target's GPU 9.0"]


def test_a_plan_for_another_gpu_and_tensorrt_is_refused_before_any_upload(repo, tmp_path, folder):
    x, y = (Tensor(name=name, dtype="FP32", shape=("batch", 4)) for name in "xy")
    facts = EngineFacts(
        builder="tensorrt",
        tensorrt_version="10.13.3.9",
        gpu=Gpu(name="A10", compute_capability="8.6", memory=2**34),
        bindings_from="engine",
        signature=Signature(inputs=(x,), outputs=(y,)),
        profiles=({"x": ShapeRange(min=(1, 4), opt=(4, 4), max=(4, 4))},),
    )
    write(repo / "m" / "config.pbtxt", f'backend: "tensorrt"\n{TENSORS}')
    plan = write(repo / "m" / "1" / "model.plan", b"ftrt" + bytes(100))
    seal(plan.parent, kind="tensorrt", inputs_digest="plan", plans={"model.plan": facts})
    write(
        tmp_path / "tritonpack.toml", f'[targets.prod]\nstore = "{folder}"\ngpus = ["7.5"]\ntensorrt = "11.1"'
    )
    both = r"(?s)10\.13\.3\.9 built this plan, and the target has 11\.1.*8\.6, and the target has 7\.5"
    with pytest.raises(TritonpackError, match=both):
        tritonpack.publish(repo, "prod", project_dir=tmp_path)
    tritonpack.publish(repo, tmp_path / "staging")
    with pytest.raises(TritonpackError, match=both):
        tritonpack.promote(tmp_path / "staging", "prod", project_dir=tmp_path)
    assert not folder.parent.exists()


def test_onnx_ir_10_is_refused_for_triton_24_01(repo, folder):
    write_model(plain_model(repo) / "model.onnx", scale(2), ir_version=10)
    with pytest.raises(TritonpackError, match=r"IR version 10, and Triton 24\.01 loads at most 9"):
        tritonpack.publish(repo, folder, triton="24.01")
    assert not folder.parent.exists()
    with pytest.raises(UsageError, match=r"like 26\.07"):
        tritonpack.publish(repo, folder, triton="latest")
