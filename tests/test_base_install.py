"""The package with no extras. `scripts/check_install` runs these with more Pythons and dependencies."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.models import scale, write_model
from tritonpack.server.installation import find_installation
from tritonpack.server.triton import LocalTriton

OTHER_PYTHON = os.environ.get("BASE_INSTALL_PYTHON")
HEAVY = {*("numpy", "onnx", "onnxruntime", "pydantic", "rich"), *("botocore", "google", "grpc", "urllib3")}
EXTRAS = ["cuda", "lightkube", "pytriton", "tensorrt", "tensorrt_rtx", "boto3", "minio"]
NEED_AN_EXTRA_OR_TRITON = (
    "tritonpack.engine.native.",
    "tritonpack.server.backends.",
    "tritonpack.endpoint.cluster",
    "tritonpack.endpoint.roll.kubernetes",
    "tritonpack.repository.tokenizer_step",
    "tritonpack.repository.llm.entry",
    "tritonpack.__main__",
)


@pytest.fixture(params=["other"] if OTHER_PYTHON else ["this", "oldest"])
def python(request):
    """The local server's Python and NumPy are the oldest that are supported."""
    program = {"other": OTHER_PYTHON, "this": sys.executable, "oldest": find_installation().python}

    def run(*arguments, cwd=None):
        command = [program[request.param], "-P", *arguments]
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


@pytest.mark.parametrize(("verb", "typers_own"), [([], set()), (["bench"], {"pydantic"})])
def test_help_imports_no_heavy_package(python, verb, typers_own):
    program = f"""
import sys
at_start = set(sys.modules)
from tritonpack.cli.app import app
app({[*verb, "--help"]}, standalone_mode=False)
print(*{{name.partition(".")[0] for name in sys.modules.keys() - at_start}})
"""
    usage, *_, imported = python("-c", program).splitlines()
    assert usage.startswith("Usage: ")
    assert "typer" in imported.split()
    assert HEAVY & set(imported.split()) <= typers_own


def test_every_module_imports_without_the_extras(python):
    program = f"""
import importlib, pkgutil, sys, tritonpack
sys.modules.update(dict.fromkeys({EXTRAS}))
for module in pkgutil.walk_packages(tritonpack.__path__, "tritonpack."):
    if not module.name.startswith({NEED_AN_EXTRA_OR_TRITON}):
        print(importlib.import_module(module.name).__name__)
"""
    assert "tritonpack.workflows.build.run" in python("-c", program).split()


def test_the_schema_is_made(python):
    assert "Model" in python("-c", "import tritonpack; print(*tritonpack.schema()['$defs'])").split()


def test_a_model_is_released_measured_and_rolled_back(python, tmp_path, bucket):
    def run(line):
        return json.loads(python("-m", "tritonpack", *line.split(), "--json", cwd=tmp_path))

    write_model(tmp_path / "scale.onnx", scale(2))
    run("init scale.onnx --backend onnxruntime")
    run("build")
    run("check build")
    run(f"publish build {bucket.address()}")
    with LocalTriton(bucket.address(), control_mode="explicit") as server:
        with (tmp_path / "tritonpack.toml").open("a") as project:
            project.write(f'[targets.prod]\nstore = "{bucket.address()}"\nroll = "load"\n')
            project.write(f'http = "{server.http_url}"\ngrpc = "{server.grpc_address}"\n')
        write_model(tmp_path / "scale.onnx", scale(3))
        assert run("deploy prod")["verification"]["rolled"]
        for protocol in ("http", "grpc"):
            run(f"bench prod --protocol {protocol} --concurrency 1 --max-seconds 1 --html report.html")
        assert run("rollback prod")["verification"]["rolled"]
    run("pull prod pulled")
    assert (tmp_path / "pulled/scale/1/model.onnx").is_file()
