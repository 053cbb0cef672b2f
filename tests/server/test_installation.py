"""The environment that the local server gets on a Python that is too new for it."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

import tritonpack
from tests.support.building import python_model, refusal
from tritonpack.server.installation import find_installation

pytestmark = pytest.mark.skipif(
    sys.version_info < (3, 13), reason="the server is installed beside tritonpack"
)

SIDES = [("input", "x"), ("output", "y")]
ENSEMBLE = 'models.step.source = "step"\nmodels.whole.steps = ["step"]'


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    return tmp_path


def output(python, program):
    return subprocess.run([python, "-I", "-c", program], capture_output=True, text=True).stdout.split()


def test_it_runs_this_tritonpack_with_the_same_runtimes(cli):
    python = cli("serve", "--install").stdout.strip()
    same = ["onnxruntime", "tokenizers", "tensorrt-rtx"]
    program = f"""
import os, sys, tritonpack
from importlib.metadata import version
print(sys.version_info.minor, os.path.realpath(tritonpack.__file__), *map(version, {same}))
"""
    assert output(python, program) == ["12", tritonpack.__file__, *map(version, same)]


def test_it_is_installed_once_and_updated_without_losing_the_users_packages(prefix, monkeypatch):
    events = []
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(find_installation, [events.append] * 2)
    assert (first, len(events)) == (second, 1)
    assert (first.server / "bin" / "tritonserver").is_file()

    (first.packages / "mine.py").write_text("print('kept')")
    first.python.unlink()
    first.python.symlink_to(prefix / "a Python that has moved")
    assert find_installation() == first
    (prefix / "tritonpack-server" / "installed.json").write_text('["of an earlier tritonpack"]')
    with monkeypatch.context() as patch:
        patch.setenv("UV_OFFLINE", "no such value")
        assert "could not be installed" in refusal(find_installation).problem
    find_installation(events.append)
    assert (len(events), output(first.python, "import tritonpack, mine")) == (2, ["kept"])

    first.stub.unlink()  # it is a link into uv's cache
    assert "damaged" in refusal(find_installation).problem
    first.stub.write_text("#!/bin/sh\necho 'stub: libpython3.12.so.1.0: cannot open' >&2; exit 127")
    first.stub.chmod(0o755)
    assert "cannot start: libpython3.12.so.1.0" in refusal(find_installation).problem

    (numpy,) = first.packages.glob("numpy-*.dist-info")
    shutil.rmtree(numpy)
    numpy.mkdir()
    (numpy / "METADATA").write_text("Name: numpy\nVersion: 2.6.0\n")
    error = refusal(find_installation)
    assert "wrong tensors under NumPy 2.6.0" in error.problem
    assert f"{first.python} -m pip install 'numpy<2'" in error.fix


def test_without_a_python_for_the_server_no_unchecked_ensemble_is_built(prefix, monkeypatch):
    tensors = [f'{side} {{ name: "{name}" data_type: TYPE_FP32 dims: [1] }}' for side, name in SIDES]
    python_model(prefix / "step", " ".join(tensors), "class TritonPythonModel: execute = None")
    (prefix / "tritonpack.toml").write_text(ENSEMBLE)
    monkeypatch.setenv("PATH", str(prefix))
    monkeypatch.setenv("UV_PYTHON_INSTALL_DIR", str(prefix / "none"))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    events = []
    assert (
        "put python3.12 on PATH" in refusal(tritonpack.build, project_dir=prefix, progress=events.append).fix
    )
    assert any("Installing the local Triton server" in event.message for event in events)
    assert not (prefix / "build" / "whole").exists()
