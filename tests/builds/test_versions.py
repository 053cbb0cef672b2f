"""What a build does to the repository that is already there."""

import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import tritonpack
from tests.support.building import build_graph, refusal, serving, smoke, tree
from tests.support.models import ADD_SUB, parse_model, scale, write_model
from tests.support.servers import wait_until
from tritonpack.engine.cuda import find_gpu
from tritonpack.repository.layout import ModelFolder


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt-rtx"])
def test_only_changed_input_gives_the_next_version(tmp_path, backend):
    def pinned(factor=2, **settings):
        return build_graph(tmp_path, scale(factor), backend=backend, **settings).served_versions

    assert pinned() == [1]
    first = tree(tmp_path / "repo")
    assert pinned() == [1]
    assert tree(tmp_path / "repo") == first
    assert pinned(3) == [2]
    assert pinned(3, max_batch_size=4) == [3]
    assert pinned(3, max_batch_size=4, triton={"instance_group": [{"count": 3}]}) == [4]
    assert pinned(4, version=2) == [2]


def test_a_damaged_version_is_built_again(tmp_path):
    model = build_graph(tmp_path, scale(2))
    (model.path / "1" / "model.onnx").write_bytes(b"oops")
    assert build_graph(tmp_path, scale(2)).served_versions == [2]


def test_a_dry_run_writes_nothing(cli, tmp_path):
    write_model(tmp_path / "m.onnx", ADD_SUB)
    result = cli("build", "m.onnx", "--backend", "onnxruntime", "-o", "repo", "--dry-run", "--json")
    assert [model["outcome"] for model in result.json()["models"]] == ["to build"]
    assert not (tmp_path / "repo").exists()


def test_a_config_written_by_hand_is_not_lost(tmp_path):
    config = build_graph(tmp_path, scale(2)).path / "config.pbtxt"
    config.write_text(edited := config.read_text().replace("count: 1", "count: 7"))
    events = []
    assert build_graph(tmp_path, scale(2), progress=events.append).served_versions == [1]
    assert any("edited by hand" in event.message for event in events)
    build_graph(tmp_path, scale(3))
    assert config.with_name(".config-before-2.pbtxt").read_text() == edited


@pytest.mark.skipif(find_gpu(), reason="for machines with no GPU")
def test_without_a_gpu_the_output_and_manifest_say_that_the_engine_was_not_run(cli, tmp_path):
    write_model(tmp_path / "sum.onnx", scale(17))
    result = cli("build", "sum.onnx", "--backend", "tensorrt-rtx", "-o", "repo")
    assert "the engine was not run" in result.stdout
    assert "building the engine: 100%" in result.stderr
    model = ModelFolder(tmp_path / "repo" / "sum")
    plan = model.manifest(1).plans["model.plan"]
    assert (model.manifest(1).parity.outcome, plan.bindings_from, plan.gpu) == ("not run", "network", None)
    assert "ONNX IR version" in (model.path / "1" / "tritonpack.log").read_text()


@pytest.mark.skipif(find_spec("tensorrt"), reason="for machines without TensorRT")
def test_a_missing_tensorrt_names_the_ways_out(cli, tmp_path):
    write_model(tmp_path / "m.onnx", ADD_SUB)
    message = cli("build", "m.onnx", "-o", "repo", code=1).stderr
    assert all(
        way in message for way in ["`tensorrt` extra", "--backend onnxruntime", "--backend tensorrt-rtx"]
    )


def test_a_failed_build_gives_tensorrts_reason(tmp_path):
    graph = "(float[N,3,3] x) => (float[N] y) { [volume] y = Det(x) }"
    error = refusal(build_graph, tmp_path, graph, backend="tensorrt-rtx")
    assert 'operator Det (node "volume")' in error.problem
    assert not (tmp_path / "repo").exists()


def save_with_external_weights(path, location="weights/all.bin"):
    model = parse_model(
        "(float[N,64] x, float gain) => (float[N,64] y) { z = MatMul(x, w)\n y = Mul(z, gain) }"
    )
    weights = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (path.parent / location).parent.mkdir(parents=True)
    onnx.save(model, path, save_as_external_data=True, location=location)
    return path


def test_external_weights_travel_with_the_model(tmp_path):
    source = save_with_external_weights(tmp_path / "elsewhere" / "wide.onnx")
    tritonpack.build(source, tmp_path / "plans", backend="tensorrt-rtx", dims={"N": 2})
    tritonpack.build(source, tmp_path / "repo", backend="onnxruntime")
    with (source.parent / "weights" / "all.bin").open("r+b") as weights:
        weights.write(b"\0\0\0\0")
    assert tritonpack.build(source, tmp_path / "repo", backend="onnxruntime").models[0].version == 2
    shutil.rmtree(source.parent)
    with serving(tmp_path / "repo") as server:
        assert smoke(server, repo=tmp_path / "repo").ok


@pytest.mark.parametrize("location", ["../secret.bin", "/etc/passwd", "a\\..\\..\\b"])
def test_external_weights_cannot_leave_the_folder(tmp_path, location):
    source = save_with_external_weights(tmp_path / "in" / "m.onnx")
    model = onnx.load(source, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    source.write_bytes(model.SerializeToString())
    assert (
        "outside the model's folder"
        in refusal(tritonpack.build, source, tmp_path / "o", backend="onnxruntime").problem
    )


def test_a_stop_at_any_rename_leaves_each_model_old_or_new(tmp_path, monkeypatch):
    for name in "ab":
        write_model(tmp_path / f"{name}.onnx", scale(2))
    project = '[models.{0}]\nsource = "{0}.onnx"\nbackend = "onnxruntime"\n'
    (tmp_path / "tritonpack.toml").write_text(project.format("a"))
    tritonpack.build(output=tmp_path / "old", project_dir=tmp_path)
    write_model(tmp_path / "a.onnx", scale(3))
    (tmp_path / "tritonpack.toml").write_text(project.format("a") + project.format("b"))
    remaining, stops = 0, 0

    def stopping(move):
        def counted(*arguments):
            nonlocal remaining
            if (remaining := remaining - 1) == 0:
                raise KeyboardInterrupt
            return move(*arguments)

        return counted

    for function in ("rename", "replace"):
        monkeypatch.setattr(Path, function, stopping(getattr(Path, function)))
    while True:
        repository = shutil.copytree(tmp_path / "old", tmp_path / f"try{stops}")
        remaining = stops + 1
        try:
            tritonpack.build(output=repository, project_dir=tmp_path)
            break
        except KeyboardInterrupt:
            stops += 1
        assert tritonpack.check(repository).ok
        assert tree(repository / "a" / "1") == tree(tmp_path / "old" / "a" / "1")
        tritonpack.build(output=repository, project_dir=tmp_path)
        assert tritonpack.check(repository).models == ("a", "b")
    assert stops > 8


def tensorrt_children(process):
    return [child for child in process.children() if "tritonpack.engine.native.worker" in child.cmdline()]


@pytest.mark.parametrize("victim", ["parent", "child", "ctrl-c"])
def test_a_killed_build_leaves_the_repository_whole_and_no_process(tmp_path, victim):
    build_graph(tmp_path, scale(2))
    before = tree(tmp_path / "repo")
    source = write_model(tmp_path / "model.onnx", scale(sum(victim.encode())))
    command = [
        sys.executable,
        "-m",
        "tritonpack",
        "build",
        source,
        "--backend",
        "tensorrt-rtx",
        "-o",
        tmp_path / "repo",
    ]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as build:
        (child,) = wait_until(lambda: tensorrt_children(build))
        os.kill(
            *{"parent": (build.pid, 9), "child": (child.pid, signal.SIGSEGV), "ctrl-c": (build.pid, 2)}[
                victim
            ]
        )
        message = build.communicate()[1]
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert tree(tmp_path / "repo") == before
    assert "Traceback" not in message
    assert victim != "child" or "ended with signal SIGSEGV" in message
    assert tritonpack.build(source, tmp_path / "repo", backend="tensorrt-rtx").models[0].version == 2


def test_a_fixed_version_never_replaces_the_users_own_files(tmp_path):
    theirs = write_model(tmp_path / "repo" / "model" / "1" / "model.onnx", scale(2))
    assert "did not write" in refusal(build_graph, tmp_path, scale(3), version=1).problem
    assert (
        "own source"
        in refusal(tritonpack.build, theirs, tmp_path / "repo", backend="onnxruntime", version=1).problem
    )
    assert theirs.is_file()
