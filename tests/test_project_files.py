"""The files around the package: the demo, the release benchmark, Compose and the examples."""

import json
import os
import re
import subprocess
import sys

import onnx
import pytest

from tests.support.building import GPU_BACKEND
from tests.support.models import residual_block
from tests.support.servers import ROOT, find_program
from tritonpack.project.file import load_project


def run_demo(*flags):
    environment = os.environ | {"TRITONPACK": f"{sys.executable} -m tritonpack"}
    return subprocess.run(
        [ROOT / "scripts" / "demo", *flags], env=environment, capture_output=True, text=True
    )


def test_the_demo():
    result = run_demo()
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("reference answers match") == 2


@pytest.mark.gpu
def test_the_demo_with_a_plan():
    result = run_demo(f"--{GPU_BACKEND}")
    assert result.returncode == 0, result.stderr
    assert "parity    passed" in result.stdout


@pytest.mark.parametrize("backend", ["onnxruntime", pytest.param(GPU_BACKEND, marks=pytest.mark.gpu)])
def test_the_release_benchmark_goes_on_after_a_failure_and_reports_it(tmp_path, backend):
    onnx.save(residual_block(), tmp_path / "block.onnx")
    command = [sys.executable, ROOT / "scripts/bench_release.py", "missing.onnx", "block.onnx"]
    result = subprocess.run([*command, "--backend", backend], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.count("inference passed: reference answers match") == 2, (
        result.stdout + result.stderr
    )
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "1 of 2 passed")


def test_compose_is_valid_and_keeps_its_ports_on_loopback():
    if not (compose := find_program("docker-compose")):
        pytest.skip("docker-compose is not installed")
    services = json.loads(subprocess.check_output([compose, "config", "--format", "json"], cwd=ROOT))[
        "services"
    ]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert {name for name, service in services.items() if "healthcheck" in service} == {"store", "triton"}


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "repos").iterdir()))
def test_the_examples_project_files(example):
    assert load_project(ROOT / "repos" / example).models


def test_the_source_leaves_pathlibs_forgiving_questions_alone():
    stands_alone = ROOT / "tritonpack" / "repository" / "llm" / "entry.py"
    sources = set((ROOT / "tritonpack").rglob("*.py")) - {stands_alone}
    asking = [path for path in sources if re.search(r"\.(exists|is_file|is_dir)\b", path.read_text("utf-8"))]
    assert asking == [], "use tritonpack.paths"
