"""Built once: the plan cache, shared between machines, and fleets of GPUs."""

import json
import os
import subprocess
import sys
import threading

import pytest
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

import tritonpack
from tests.support.building import build_graph, refusal
from tests.support.kubernetes import control_plane
from tests.support.models import scale, write_convnet, write_model
from tests.support.servers import find_program
from tritonpack.progress import silent
from tritonpack.repository.layout import ModelFolder
from tritonpack.workflows.build.cache import Cache


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Switches to the empty cache of the machine with this name."""

    def switch(name):
        monkeypatch.setenv("TRITONPACK_CACHE", str(tmp_path / name))
        return tmp_path / name

    switch("first")
    return switch


def compiles(folder, graph=None, **settings):
    events = []
    build_graph(folder, graph or scale(2), backend="tensorrt-rtx", progress=events.append, **settings)
    return any("building the engine" in event.message for event in events)


def test_the_key_holds_what_steers_the_engine_and_nothing_else(tmp_path, machine, monkeypatch):
    assert compiles(tmp_path / "a")
    assert not compiles(tmp_path / "b", name="other", triton={"instance_group": [{"count": 3}]})
    for settings in [
        {"graph": scale(3)},
        {"max_batch_size": 4},
        {"precision": "fp16"},
        {"optimization_level": 1},
    ]:
        assert compiles(tmp_path / "b", **settings)
    monkeypatch.setattr("tritonpack.workflows.build.onnx_recipe.installed_version", lambda _: "1.99")
    assert compiles(tmp_path / "a")


def test_an_unchanged_rebuild_loads_no_runtime(tmp_path):
    build_graph(tmp_path, scale(2), backend="tensorrt-rtx")
    code = "import sys, tritonpack; tritonpack.build('model.onnx', 'repo', backend='tensorrt-rtx'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"tensorrt_rtx", "onnxruntime", "tritonpack.workflows.build.onnx_compiler"} & set(modules)


@pytest.mark.parametrize("file", ["model.plan", "entry.json"])
def test_a_damaged_entry_is_built_again(tmp_path, machine, file):
    compiles(tmp_path / "a")
    (damaged,) = machine("first").glob(f"plans/*/{file}")
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert compiles(tmp_path / "b")


def test_machines_share_plans_through_a_store(tmp_path, machine, bucket):
    shared = {"cache": bucket.address("cache")}
    assert compiles(tmp_path / "a", **shared)
    machine("second")
    assert not compiles(tmp_path / "b", **shared)
    bucket.client.remove_object(
        bucket.name, next(key for key in bucket.keys("cache/") if not key.endswith(".json"))
    )
    machine("third")
    assert compiles(tmp_path / "c", **shared)
    machine("fourth")
    assert not compiles(tmp_path / "d", **shared)


def test_a_large_plan_is_shared_in_parts(tmp_path, machine, bucket):
    source, digests = write_convnet(tmp_path / "wide.onnx", width=1024), []
    for name in ("first", "second"):
        machine(name)
        events, options = (
            [],
            {"cache": bucket.address("cache"), "backend": "tensorrt-rtx", "max_batch_size": 1},
        )
        digests.append(
            tritonpack.build(source, tmp_path / f"{name}-repo", progress=events.append, **options)
            .models[0]
            .manifest.files
        )
    assert digests[0] == digests[1]
    assert any("from the shared cache" in event.message for event in events)


def test_a_shared_cache_that_is_missing_only_warns(tmp_path, machine, bucket):
    events = []
    build_graph(
        tmp_path, scale(2), cache=bucket.address("x").replace(bucket.name, "absent"), progress=events.append
    )
    assert any(event.warning and "shared cache" in event.message for event in events)


def test_timings_are_kept_and_shared_only_after_a_good_build(tmp_path, machine, bucket):
    def use(cache, write, fail=False):
        (scratch := tmp_path / write).mkdir()
        with cache.timings("gpu", scratch, silent) as file:
            found = file.read_text() if file.is_file() else None
            file.write_text(write)
            if fail:
                raise tritonpack.TritonpackError("the build failed")
        return found

    assert use(Cache(), "one") is None
    refusal(use, Cache(), "half", fail=True)
    assert use(Cache(bucket.address("cache")), "two") == "one"
    machine("second")
    assert use(Cache(bucket.address("cache")), "three") == "two"


def test_independent_models_build_side_by_side(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    for name, factor in [("a", 21), ("b", 22)]:
        write_model(tmp_path / f"{name}.onnx", scale(factor))
    (tmp_path / "tritonpack.toml").write_text(
        "".join(f'[models.{n}]\nsource = "{n}.onnx"\nbackend = "onnxruntime"\n' for n in "ab")
    )
    both_started = threading.Barrier(2, timeout=60)
    assert len(tritonpack.build(project_dir=tmp_path, progress=lambda _: both_started.wait()).models) == 2


def test_a_fleet_has_a_plan_for_each_gpu_and_others_are_refused_before_upload(tmp_path, bucket):
    model = build_graph(tmp_path, scale(2), backend="tensorrt-rtx", gpus=["8.6", "8.9"])
    assert dict(model.config.cc_model_filenames) == {"8.6": "model-sm86.plan", "8.9": "model-sm89.plan"}
    assert (
        "9.0"
        in refusal(
            tritonpack.publish, model.path.parent, bucket.address(), tensorrt="rtx", gpus=["8.9", "9.0"]
        ).problem
    )
    assert not bucket.keys()
    assert tritonpack.publish(model.path.parent, bucket.address(), tensorrt="rtx", gpus=["8.9"]).release == 1
    assert (
        "--on kubernetes"
        in refusal(build_graph, tmp_path, scale(2), backend="tensorrt-rtx", gpus=["7.0"]).fix
    )


FLEET = """
cache = "{cache}"
[fleet]
install = "tritonpack[rtx]"
secret = "cache-keys"
[models.scale]
source = "scale.onnx"
backend = "tensorrt-rtx"
precision = "fp16"
gpus = {gpus}
[targets.prod]
store = "s3://models"
triton = "26.07"
"""


@pytest.fixture
def fleet_project(tmp_path, bucket, machine):
    def write(gpus):
        write_model(tmp_path / "scale.onnx", scale(2))
        (tmp_path / "tritonpack.toml").write_text(FLEET.format(cache=bucket.address("cache"), gpus=gpus))

    return write


def run_as_a_node(command, folder):
    """In a cache of its own, with a `python3` whose pip finds tritonpack installed."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "python3").write_text(f'#!/bin/sh\necho "$@" > {folder}/pip\n')
    (folder / "bin" / "tritonpack").write_text(f'#!/bin/sh\nexec {sys.executable} -m tritonpack "$@"\n')
    for program in (folder / "bin").iterdir():
        program.chmod(0o755)
    environment = os.environ | {
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "TRITONPACK_CACHE": str(folder),
    }
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (folder / "pip").read_text() == "-m pip install --quiet tritonpack[rtx]\n"
    return result


def test_kubernetes_jobs_build_what_this_machine_cannot(fleet_project, tmp_path, monkeypatch):
    seen, stop = {}, threading.Event()

    def play_the_node(admin):
        while not stop.wait(0.1):
            for pod in (pod for pod in admin.list(Pod) if pod.metadata.name not in seen):
                seen[pod.metadata.name] = pod.spec
                result = run_as_a_node(pod.spec.containers[0].command, tmp_path / pod.metadata.name)
                ending = {"terminated": {"exitCode": result.returncode, "message": result.stderr[-500:]}}
                container = {
                    "name": "build",
                    "state": ending,
                    "image": "",
                    "imageID": "",
                    "ready": False,
                    "restartCount": 0,
                }
                status = {
                    "phase": "Failed" if result.returncode else "Succeeded",
                    "containerStatuses": [container],
                }
                admin.patch(Pod.Status, pod.metadata.name, {"status": status}, patch_type=PatchType.MERGE)

    (tmp_path / "cluster").mkdir()
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "cluster" / "admin"))
    fleet_project(["8.6", "8.9"])
    assert (
        "no plan for compute capability 8.6, 8.9" in refusal(tritonpack.build, project_dir=tmp_path).problem
    )
    with control_plane(tmp_path / "cluster") as admin:
        node = threading.Thread(target=play_the_node, args=[admin])
        node.start()
        try:
            (model,) = tritonpack.build(project_dir=tmp_path, on="kubernetes").models
            specs = list(seen.values())
            fleet_project(["8.9", "7.0"])
            failures = [refusal(tritonpack.build, project_dir=tmp_path, on="kubernetes") for _ in range(2)]
        finally:
            stop.set()
            node.join()
        assert len(list(admin.list(Job))) == 3
    assert set(model.manifest.plans) == {"model-sm86.plan", "model-sm89.plan"}
    assert {spec.nodeSelector["nvidia.com/gpu.compute.minor"] for spec in specs} == {"6", "9"}
    assert {spec.containers[0].image for spec in specs} == {"nvcr.io/nvidia/tensorrt:26.07-py3"}
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in str(specs)
    assert all("cannot build for compute capability 7.0" in failure.problem for failure in failures)
    assert len(seen) == 4


def test_a_polyaxon_component_runs_the_same_job(fleet_project, cli, tmp_path):
    fleet_project(["8.9"])
    assert "$ polyaxon run -f build-polyaxon/tritonpack-sm89-" in cli("build", "--on", "polyaxon").stdout
    (file,) = (tmp_path / "build-polyaxon").iterdir()
    command = json.loads(file.read_text())["run"]["container"]["command"]
    command = [part.replace("{{ globals.run_outputs_path }}", str(tmp_path / "outputs")) for part in command]
    assert run_as_a_node(command, tmp_path / "node").returncode == 0
    assert {"model-sm89.plan", "tritonpack.json", "tritonpack.log"} < set(os.listdir(tmp_path / "outputs"))  # noqa: PTH208
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=tmp_path / "outputs", check=True)
    cli("build")
    assert ModelFolder(tmp_path / "build" / "scale").config.cc_model_filenames

    if not (polyaxon := find_program("polyaxon")):
        pytest.skip("polyaxon is not installed, so its own check was not run")
    offline = dict.fromkeys(
        ["POLYAXON_NO_API", "POLYAXON_IS_OFFLINE", "POLYAXON_DISABLE_ERRORS_REPORTING"], "true"
    )
    environment = os.environ | offline | {"POLYAXON_HOST": "http://127.0.0.1:1", "HOME": str(tmp_path)}
    subprocess.run([polyaxon, "--offline", "check", "-f", file], env=environment, check=True)


def test_a_folder_can_be_the_shared_cache_and_an_entry_takes_the_new_files_name(tmp_path, machine):
    assert compiles(tmp_path / "a", cache=str(tmp_path / "shared"))
    machine("second")
    assert not compiles(tmp_path / "b", name="other", cache=str(tmp_path / "shared"))
    assert ModelFolder(tmp_path / "b" / "repo" / "other").manifest(1).source.name == "other.onnx"
