"""A config against its TensorRT plan."""

import pytest

from tests.check.repositories import PLAN, engine, entry, tensor, x_to_y
from tritonpack import TritonpackError


def rows(*batch_ranges, **fields):
    profiles = [{"x": ((low, 4), (high, 64))} for low, high in batch_ranges]
    return engine([tensor("x", "N", "T")], [tensor("y", "N", 10)], *profiles, **fields)


def profiles(*numbers):
    return f"instance_group {{ profile: {[str(number) for number in numbers]} }}"


FITTING = x_to_y(8, [-1], [10])


@pytest.fixture
def describe_plan(monkeypatch):
    return lambda function: monkeypatch.setattr("tritonpack.engine.child.describe_plan", function)


@pytest.mark.parametrize(
    "config",
    [
        FITTING,
        x_to_y(4, [64], [-1]),
        x_to_y(0, [-1, -1], [-1, 10]),
        x_to_y(0, [-1], [10]),
        'input { name: "x" }',
        "",
    ],
)
def test_configs_that_fit(repo, config):
    repo.plan(rows((1, 8)), config)
    repo.finds()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (FITTING.replace("FP32", "FP16", 1), 'input "x" is TYPE_FP32 in 1/model.plan, not TYPE_FP16'),
        (x_to_y(8, [-1, -1], [10]), "the batch axis is written twice"),
        (x_to_y(8, [-1], [11]), "write  dims: [10]"),
        (x_to_y(8, [65], [10]), "takes 4 to 64"),
        (x_to_y(8, "-1 is_shape_tensor: true", [10]), "is no shape tensor"),
        (FITTING + "instance_group { kind: KIND_CPU }", "cannot run on KIND_CPU"),
        (FITTING + profiles(0, 1), "has no profile 1"),
        (FITTING + profiles(0, "fast"), '"fast" is not the number of a profile'),
    ],
)
def test_configs_that_do_not_fit(repo, config, words):
    repo.plan(rows((1, 8)), config)
    repo.finds(("error", words))


def test_strict_servers_complete_nothing(repo):
    repo.plan(rows((1, 8)), x_to_y(0, [-1], [10]))
    repo.finds(*["dims must include the first axis"] * 2, strict=True)


def test_a_batch_above_the_profile(repo):
    repo.plan(rows((1, 1)), FITTING)
    repo.finds(("error", "batches of at most 1", "config.pbtxt:1", "write  max_batch_size: 1"))


def test_every_output_must_be_listed(repo):
    repo.plan(engine([tensor("x", 4)], [tensor("y", 4), tensor("z", 2)]), x_to_y(0, [4], [4]))
    repo.finds(("error", 'lacks output "z"'))


def test_an_unused_profile(repo):
    repo.plan(rows((1, 8), (9, 32)), FITTING)
    repo.finds(("warning", "no instance uses profile 1", 'profile: [ "0", "1" ]'))
    repo.plan(rows((1, 8), (9, 32)), x_to_y(32, [-1], [10], profiles(0, 1)))
    repo.finds()
    repo.plan(rows((1, 8), (9, 32)), FITTING + profiles(0, 1))
    repo.finds(("error", "profile 1 of 1/model.plan starts at 9"))


def test_batches_that_no_profile_takes(repo):
    repo.plan(rows((4, 8)), FITTING)
    repo.finds(("warning", "minimum batch of 4", "a batch of 1 to 3 fails"))
    repo.plan(rows((1, 2), (4, 8)), FITTING + profiles(0, 1))
    repo.finds(("warning", "a batch of 3 fails"))
    repo.plan(engine([tensor("x", 8, 4)], [tensor("y", 8, 4)]), "")
    repo.finds(("warning", "minimum batch of 8"))


def test_a_shape_tensor_leaves_out_the_batch_size(repo):
    size = tensor("x", 3, dtype="INT64", is_shape_tensor=True)
    facts = engine([size], [tensor("y", "N", "H", "W")], {"x": ((1, 1, 1), (8, 32, 32))})
    for dims, expected in [([2], []), ([3], ["write  dims: [2]"])]:
        shape = entry("input", "x", dims, "is_shape_tensor: true", "INT64")
        repo.plan(facts, "max_batch_size: 8\n" + shape + entry("output", "y", [-1, -1]))
        repo.finds(*expected)


def test_tensors_that_no_config_can_describe(repo):
    repo.plan(engine([tensor("x", 4)], [tensor("y")]), x_to_y(0, [4], [1]))
    repo.finds(("error", "is a scalar"))
    repo.plan(engine([tensor("x", 4)], [tensor("y", 4, dtype="FP8")]), "")
    repo.finds(("error", "FP8, which Triton cannot carry"))


def test_an_rtx_plan(repo):
    repo.plan(rows((1, 8), builder="tensorrt-rtx"), FITTING)
    repo.finds(("warning", "stock Triton cannot load"))


def test_an_ultralytics_export(repo):
    repo.write("m/1/model.plan", b'\x08\0\0\0{"a": 1}' + PLAN)
    repo.finds(("error", "Ultralytics", "takes the plan out", "model.plan"))


def test_a_plan_with_no_manifest_is_loaded_or_left_unchecked(repo, describe_plan):
    repo.write("m/config.pbtxt", FITTING)
    repo.write("m/1/model.plan", PLAN)
    describe_plan(lambda path: None)
    repo.finds(("unchecked", "a manifest, or TensorRT and a GPU"))
    assert repo.check().ok
    describe_plan(lambda path: rows((1, 4)))
    repo.finds("at most 4")


def test_a_plan_that_does_not_load_here_may_load_on_the_server(repo, describe_plan):
    def refuse(path):
        raise TritonpackError("TensorRT says no")

    describe_plan(refuse)
    repo.write("m/1/model.plan", PLAN)
    repo.finds(("warning", "TensorRT says no"))
    repo.write("m/1/model.plan", b"no plan at all")
    repo.finds(("error", "TensorRT says no"))


def test_a_replaced_plan_loses_its_manifest(repo, describe_plan):
    describe_plan(lambda path: None)
    repo.plan(rows((1, 1)), FITTING).write_bytes(PLAN * 2)
    repo.finds("its manifest was not used", "unchecked")


def test_plans_by_gpu(repo):
    by_gpu = """platform: "tensorrt_plan"
        cc_model_filenames [{ key: "9.0" value: "90.plan" }, { key: "8.6" value: "86.plan" }]"""
    repo.write("m/config.pbtxt", FITTING + by_gpu)
    repo.manifest(repo.write("m/1/90.plan", PLAN), kind="tensorrt", plans={"90.plan": rows((1, 4))})
    repo.finds("1/90.plan takes batches of at most 4", ("warning", "capability 8.6"))
