"""The files around the package: the demo, Compose and the examples."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.building import GPU_BACKEND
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
