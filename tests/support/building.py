"""Shortcuts for building and serving."""

from contextlib import contextmanager
from importlib.util import find_spec

import pytest

import tritonpack
from tests.support.models import write_model
from tritonpack.repository.layout import ModelFolder

MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
GPU_BACKEND = "tensorrt" if find_spec("tensorrt") else "tensorrt-rtx"


def build_graph(folder, graph, name="model", backend="onnxruntime", header=None, **settings):
    """The model's folder in `folder/repo`."""
    source = write_model(folder / f"{name}.onnx", graph, **(header or {}))
    tritonpack.build(source, folder / "repo", backend=backend, **settings)
    return ModelFolder(folder / "repo" / name)


def refusal(call, *arguments, **options):
    with pytest.raises(tritonpack.TritonpackError) as caught:
        call(*arguments, **options)
    return caught.value


def tensors(entries):
    return {entry.name: list(entry.dims) for entry in entries}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def python_model(folder, config, code):
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(
        f'backend: "python"\n{config}\ninstance_group [{{ kind: KIND_CPU }}]\n'
    )
    (folder / "1" / "model.py").write_text(
        f"import numpy as np\nimport triton_python_backend_utils as pb\n{code}"
    )
    return folder


@contextmanager
def serving(repository, **options):
    with tritonpack.serve(repository, http_port=0, grpc_port=0, **options) as server:
        yield server


def smoke(server, **options):
    return tritonpack.smoke(server.http_url, grpc=server.grpc_address, **options)


def details(report, name="inference"):
    return {(one.protocol, one.model): one.detail for one in report.checks if one.name == name}
