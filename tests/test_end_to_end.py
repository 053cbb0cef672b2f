"""Real models, from the hub to a smoke test behind a gateway."""

import hashlib
import shutil

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tritonpack
from tests.support.building import MINILM, details, serving, smoke, tensors
from tests.support.gateway import TOKEN, grpc_gateway, http_gateway
from tests.support.servers import ROOT
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.repository.layout import ModelFolder


def hub_file(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


def test_minilm_through_minio_and_a_gateway(cli, bucket):
    cli("build", MINILM, "--name", "minilm", "--backend", "onnxruntime", "-o", "repo")
    published = cli("publish", "repo", f"s3://{bucket.name}/models", "--endpoint-url", bucket.endpoint_url)
    assert bucket.address() in published.stdout
    with (
        serving(bucket.address()) as server,
        http_gateway(server.http_port) as url,
        grpc_gateway(server.grpc_address) as grpc,
    ):
        command = ["smoke", url, "--grpc", grpc, "--repo", "repo", "--json"]
        checks = cli(*command, env={"TRITONPACK_TOKEN": TOKEN}).json()["checks"]
        without_token = cli(*command, code=1).json()["checks"]
    steps = [
        ("", "live"),
        ("", "ready"),
        ("minilm", "ready"),
        ("minilm", "metadata"),
        ("minilm", "inference"),
    ]
    assert [(one["model"], one["name"]) for one in checks] == steps * 2
    assert [one["protocol"] for one in checks if "answers match" in one["detail"]] == ["http", "grpc"]
    assert [one["failure"] for one in without_token] == ["401", "401"]


def test_minilm_to_an_rtx_plan(cli, tmp_path):
    ranges = ["--max-batch-size", "16", "--dim", "sequence_length=1:128:512"]
    cli("build", MINILM, "--backend", "tensorrt-rtx", *ranges, "-o", "repo")
    model = ModelFolder(tmp_path / "repo" / "model")
    config, manifest = model.config, model.manifest(1)
    assert read_plan_header(model.path / "1" / "model.plan").builder == "tensorrt-rtx"
    assert (config.platform, config.max_batch_size) == ("tensorrt_plan", 16)
    assert tensors(config.input) == {"input_ids": [-1], "attention_mask": [-1], "token_type_ids": [-1]}
    assert tensors(config.output) == {"last_hidden_state": [-1, 384]}
    assert config.HasField("dynamic_batching")
    assert list(config.instance_group[0].profile) == [
        str(n) for n in range(len(manifest.plans["model.plan"].profiles))
    ]
    assert manifest.plans["model.plan"].profiles[-1]["input_ids"].max == (16, 512)
    with open(hub_file("onnx/model.onnx"), "rb") as source:  # noqa: PTH123
        assert manifest.source.sha256 == hashlib.file_digest(source, "sha256").hexdigest()
    cli("check", "repo", "--strict")


def test_quantized_minilm_is_not_batched(tmp_path):
    (model,) = tritonpack.build(
        MINILM.replace("model.", "model_quantized."), tmp_path, backend="onnxruntime"
    ).models
    assert model.max_batch_size == 0
    assert 'answered otherwise than alone: "last_hidden_state"' in model.manifest.batching


def test_piper_has_an_input_without_a_batch_axis_and_a_random_output(tmp_path):
    voice = "hf://rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    events = []
    (model,) = tritonpack.build(voice, tmp_path, backend="onnxruntime", progress=events.append).models
    assert '"scales"' in model.manifest.batching
    assert any("is random" in event.message for event in events)
    with serving(tmp_path) as server:
        report = smoke(server, repo=tmp_path)
    assert report.ok, report.failures
    assert set(details(report).values()) == {"only types and shapes were checked: the output is random"}


def embed_directly(text):
    tokenizer = Tokenizer.from_file(hub_file("tokenizer.json"))
    ids = tokenizer.compile().encode(text, padding=None, truncation=None).ids
    ids = np.array([ids if len(ids) <= 256 else [*ids[:255], ids[-1]]])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = onnxruntime.InferenceSession(hub_file("onnx/model.onnx")).run(None, feed)[0][0].mean(0)
    return mean / np.linalg.norm(mean)


def test_the_text_embeddings_example_answers_like_the_pipeline_run_directly(tmp_path, bucket, monkeypatch):
    project = shutil.copytree(
        ROOT / "repos" / "text-embeddings", tmp_path / "project", ignore=lambda *_: ["build"]
    )
    built = tritonpack.build(project_dir=project)
    tritonpack.publish(built.repository, bucket.address())
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    texts = ["A cat sits on the mat.", "Größe und Übermaß", "", "far too long " * 200]
    with serving(bucket.address()) as server, HttpClient(server.http_url, Connection()) as client:
        report = smoke(server, repo=bucket.address())
        batch = np.array([[text.encode()] for text in texts], dtype=object)
        served = client.infer("embed", {"text": batch}).outputs["embedding"]
        padded = [
            client.infer("embed_tokenizer", {"text": row[None]}).outputs["input_ids"].shape for row in batch
        ]
    assert report.ok, report.failures
    assert "answers match" in details(report)["http", "embed"]
    np.testing.assert_allclose(served, [embed_directly(text) for text in texts], atol=1e-3, rtol=0)
    assert padded == [(1, 16), (1, 16), (1, 16), (1, 256)]
