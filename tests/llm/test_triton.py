"""A real Triton, with stand-ins for NVIDIA's Python."""

import pytest

import tritonpack
from tests.llm.folders import SMOLLM, build, engine
from tests.support.building import details, refusal, serving, smoke
from tritonpack.cli.bench_text import print_text_benchmark
from tritonpack.workflows.bench_text import bench_text, is_language_model
from tritonpack.workflows.endpoints import resolve_endpoint


def test_a_real_model_is_published_renumbered_served_from_s3_and_rolled_back(tmp_path, tiny, bucket, capsys):
    (earlier := tmp_path / "earlier").mkdir()
    build(earlier, tiny)
    tritonpack.publish(earlier / "build", bucket.address())
    assert build(tmp_path, f"hf://{SMOLLM}")["chat"].version == 1
    assert build(tmp_path, f"hf://{SMOLLM}")["chat"].outcome == "unchanged"
    tritonpack.publish(tmp_path / "build", bucket.address())
    assert bucket.keys("models/chat/2/weights/model.safetensors")

    with serving(bucket.address(), model_control_mode="explicit") as server:
        report = smoke(server, repo=bucket.address(), max_latency_ms=60_000)
        assert report.ok, report.failures
        said = 'generated "five, six, seven, eight, nine, ten, eleven, twelve,"; streamed in 16 pieces'
        assert details(report) == {("http", "chat"): said, ("grpc", "chat"): said}

        endpoint = resolve_endpoint(server.http_url)
        assert is_language_model(endpoint, "chat")
        result = bench_text(endpoint, concurrency=[1, 3], max_tokens=5, requests=2)
        assert [(level.requests, level.output_tokens) for level in result.levels] == [(2, 10), (6, 30)]
        print_text_benchmark(result)
        assert "FIRST TOKEN MS" in capsys.readouterr().out

        tritonpack.rollback(bucket.address())
        endpoint.http_clients()[0].load("chat", 60)
        report = smoke(server, repo=bucket.address(), wait=60)
        assert report.ok, report.failures
        assert details(report, "ready")["http", "chat"] == "version 1"


def test_the_engine_layout_is_tested_through_its_ensemble(tmp_path, tiny, bucket):
    build(tmp_path, engine(tmp_path / "engine"), tokenizer="tiny")
    tritonpack.publish(tmp_path / "build", bucket.address())
    with serving(bucket.address()) as server:
        report = smoke(server, repo=bucket.address())
        assert report.ok, report.failures
        for protocol in ("http", "grpc"):
            assert (
                details(report)[protocol, "chat"] == 'generated "five six seven eight"; streamed in 4 pieces'
            )
            assert "left to its ensemble" in details(report)[protocol, "chat_engine"]
        endpoint = resolve_endpoint(server.http_url)
        assert is_language_model(endpoint)
        assert not is_language_model(endpoint, "chat_engine")
        assert bench_text(endpoint, concurrency=[2], requests=1).levels[0].output_tokens == 8


@pytest.mark.parametrize("parrot", [False, True])
def test_a_model_that_does_not_stream(tmp_path, tiny, parrot):
    build(tmp_path, tiny, streaming=False, options={"parrot": parrot})
    with serving(tmp_path / "build") as server:
        failures = [(one.protocol, one.detail.partition(":")[0]) for one in smoke(server).failures]
        assert failures == [
            (side, "the reply only repeats the prompt") for side in ("http", "grpc") if parrot
        ]
        assert "does not stream" in refusal(bench_text, resolve_endpoint(server.http_url)).problem
