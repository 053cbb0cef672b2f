"""Each page's commands and Python, typed in order into a small project with real servers."""

import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HOME

import tritonpack
from tests.llm.folders import QWEN, server_files, write_json
from tests.support.building import serving
from tests.support.deploying import toml
from tests.support.manual import PAGES, TUTORIAL, Shell, blocks, replaced
from tests.support.models import write_model
from tests.support.servers import ROOT

NOT_RUN = {
    "scripts/demo": "test_project_files.py runs it",
    "scripts/test": "it runs this test",
    "pip install": "test_tutorial.py installs the package; TensorRT is for a GPU",
    '"$(tritonpack serve --install)"': "it would change the tests' own server; test_installation.py runs the flag",
    "docker ": "it needs Docker",
    "tritonpack deploy local": "it needs the servers of Docker Compose",
    "tritonpack bench build/resnet50/1/model.plan": "it needs a GPU",
}
"""Commands by their start. test_docs.py still parses those of tritonpack."""
NOT_COMMANDS = {"text", "toml", "yaml", "json"}

WITHOUT_A_GPU = {
    "tritonpack init": "tritonpack init --backend onnxruntime",
    "tritonpack build encoder.onnx": "tritonpack build encoder.onnx --backend onnxruntime",
}
ON_A_BUSY_MACHINE = {
    "tritonpack serve": "tritonpack serve --http-port 0 --grpc-port 0",
    "tritonpack bench": "tritonpack bench --max-seconds 0.1",
    "--baseline": "--max-regression 1000000 --baseline",
    "--latency-budget 10": "--latency-budget 1000",
    "tritonpack tune": "tritonpack tune --time-limit 1 --max-instances 1",
    'bench("staging",': 'bench("staging", max_seconds=0.1,',
    "tritonpack.tune(": "tritonpack.tune(time_limit=1, max_instances=1, ",
}
ADDRESSES = {
    "staging": {"http://127.0.0.1:8000": "http", "127.0.0.1:8001": "grpc"},
    "prod": {"https://infer.example.com/team/a": "http", "infer.example.com:9000": "grpc"},
}
ASKS_A_SERVER = re.compile(r"tritonpack[ .](deploy|restart|smoke|bench|tune)")
NOT_OURS = re.compile(r"example\.com|:[89]\d{3}\b|https?://(?!127\.0\.0\.1:)")


def commands_to_run(page):
    typed = [command for block in blocks(page) for command in block.commands]
    return [command for command in typed if not command.startswith(tuple(NOT_RUN))]


class Project(ExitStack):
    """The model "encoder", built, and published to each target."""

    def __init__(self, folder, bucket):
        super().__init__()
        self.folder, self.file, self._bucket = folder, folder / "tritonpack.toml", bucket
        self.addresses = {
            "s3://models": f"s3://{bucket.name}",
            "https://minio.example.com": bucket.endpoint_url,
        }
        shutil.copytree(ROOT / "repos" / "simple", folder / "repos" / "simple")
        self.file.write_text('[models.encoder]\nsource = "encoder.onnx"\nbackend = "onnxruntime"\n')
        self.train(1)
        self.repository = tritonpack.build(project_dir=folder).repository

    def train(self, factor):
        graph = f"""(int64[batch,sequence] input_ids) => (int64[batch,sequence] y) <int64 k = {{{factor}}}>
            {{ y = Mul(input_ids, k) }}"""
        write_model(self.folder / "encoder.onnx", graph)

    def add_target(self, name, with_a_server):
        store = self._bucket.address(name)
        tritonpack.publish(self.repository, store)
        target = {"store": store}
        if with_a_server:
            server = self.enter_context(serving(store, model_control_mode="explicit"))
            ours = {"http": server.http_url, "grpc": server.grpc_address}
            self.addresses |= {address: ours[protocol] for address, protocol in ADDRESSES[name].items()}
            target |= {"http": [server.http_url], "grpc": [server.grpc_address], "roll": "load"}
        self.file.write_text(f"targets.{name} = {toml(target)}\n{self.file.read_text()}")


def with_a_repository_called_models(project, _):
    shutil.copytree(project.repository, project.folder / "models")


def with_a_language_model(project, page):
    project.file.write_text(next(block.text for block in blocks(page) if block.language == "toml"))
    server_files(project.folder / "all_models")
    quantized = QWEN | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    write_json(project.folder / "qwen2.5-7b-awq" / "config.json", quantized)


def with_a_history(project, _):
    for factor in (2, 3):
        project.train(factor)
        built = tritonpack.build(project_dir=project.folder)
        tritonpack.publish(built.repository, "prod", project_dir=project.folder)


PREPARATIONS = {
    "check.md": with_a_repository_called_models,
    "language-models.md": with_a_language_model,
    "releases.md": with_a_history,
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and commands_to_run(page)], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run(page, tmp_path, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint_url)
    settings = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HOME": str(tmp_path),
        "HF_HOME": HF_HOME,
    }
    commands = commands_to_run(page)
    text, project = "\n".join(commands), Project(tmp_path / "project", bucket)
    with project, Shell(project.folder, os.environ | settings) as shell:
        for name, addresses in ADDRESSES.items():
            if any(word in text for word in [name, *addresses]):
                project.add_target(name, with_a_server=ASKS_A_SERVER.search(text))
        if prepare := PREPARATIONS.get(page.name):
            prepare(project, page)
        for written in commands:
            command = replaced(written, WITHOUT_A_GPU | ON_A_BUSY_MACHINE | project.addresses)
            assert not NOT_OURS.search(command), f"add this address to ADDRESSES: {written}"
            if "tritonpack init" in command:  # the reader has no project file before, and fills it in after
                filled_in = project.file.replace(tmp_path / "filled-in")
                shell.run(command)
                filled_in.replace(project.file)
            else:
                shell.run(command)


def test_every_block_is_of_a_kind_that_is_run_or_holds_no_commands():
    kinds = {(page.name, block.language) for page in PAGES for block in blocks(page) if not block.commands}
    assert [kind for kind in kinds if kind[1] not in NOT_COMMANDS] == []


def test_what_is_not_run_is_still_in_the_manual():
    typed = [command for page in PAGES for block in blocks(page) for command in block.commands]
    assert [start for start in NOT_RUN if not any(one.startswith(start) for one in typed)] == []
