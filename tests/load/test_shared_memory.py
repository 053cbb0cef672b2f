"""Load whose inputs reach the server through system shared memory."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tritonpack
from tests.support.building import refusal
from tests.support.gateway import forward, http_server
from tests.support.servers import wait_until
from tritonpack.endpoint import grpc_client, http_client
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load import shared_inputs

BRIEF = {"concurrency": 2, "max_seconds": 0.15, "shared_memory": True}


@pytest.fixture
def client(server):
    with HttpClient(server.http_url, Connection()) as opened:
        yield opened
        assert regions(opened) == []
    assert not list(Path("/dev/shm").glob("tritonpack-inputs-*"))


def regions(client):
    return client.get_json("/v2/systemsharedmemory/status")


def test_each_input_of_each_request_is_read_from_its_own_place(server, client):
    requests = [{"ids": np.array([[n, 2, 3]]), "mask": np.array([[5, n, 7]])} for n in (1, 4)]
    with (
        shared_inputs.shared_inputs(client, "words", requests) as places,
        GrpcClient(server.grpc_address, Connection()) as grpc,
    ):
        for inputs, shared in zip(requests, places, strict=True):
            blank = {name: np.zeros_like(array) for name, array in inputs.items()}
            answers = [
                client.request(
                    "POST", "/v2/models/words/infer", *http_client.encode_request(blank, places=shared)
                ).data[-24:],
                grpc._send(
                    "ModelInfer", grpc_client.encode_request("words", blank, places=shared)
                ).raw_output_contents[0],
            ]
            assert answers == [(inputs["ids"] * inputs["mask"]).tobytes()] * 2


def test_the_load_carries_no_tensor(server, client):
    sizes = []

    def answer(request, body):
        sizes.append(len(body))
        return forward(server.http_port, request, body)

    with http_server(answer) as url:
        result = tritonpack.bench(url, model="words", shapes={"ids": [1000]}, **BRIEF)
    assert (result.ok, result.inputs) == (True, "ids [1, 1000], mask [1, 1000] in shared memory")
    assert sum(size > 1000 for size in sizes) == 2 < result.points[0].requests


def test_over_grpc_and_no_baseline_for_the_wire(server, client, cli, tmp_path):
    flags = ["bench", "--grpc", server.grpc_address, "-m", "double", "--concurrency=2", "--max-seconds=0.15"]
    (tmp_path / "shared.json").write_text(cli(*flags, "--shared-memory", "--json").stdout)
    assert "in shared memory" in cli(*flags, "--baseline", "shared.json", code=2).stderr


def test_tuning_keeps_the_region_through_reloads(server, client, tmp_path):
    (model,) = tritonpack.tune(
        server.http_url,
        models=["double"],
        latency_budget_ms=20,
        time_limit=8,
        shared_memory=True,
        project_dir=tmp_path,
    ).models
    assert model.inputs == "x [1, 4] in shared memory"
    assert len(model.trials) > 1
    assert all(trial.point.requests and not trial.point.errors for trial in model.trials)


def test_a_server_with_another_shared_memory_folder(server, client, monkeypatch, tmp_path):
    monkeypatch.setattr(shared_inputs, "_FOLDER", tmp_path)
    error = refusal(tritonpack.bench, server.http_url, model="double", **BRIEF)
    assert "cannot use our shared memory" in error.problem
    assert "--ipc=host" in error.fix
    assert not list(tmp_path.iterdir())


def test_a_machine_without_shared_memory(server, client, monkeypatch, tmp_path):
    monkeypatch.setattr(shared_inputs, "_FOLDER", tmp_path / "absent")
    error = refusal(tritonpack.bench, server.http_url, model="double", **BRIEF)
    assert error.problem == "cannot share the inputs: No such file or directory"


def test_requests_that_timed_out_in_the_queue_do_not_keep_the_region(server, client):
    result = tritonpack.bench(server.http_url, model="sleepy", timeout=0.5, **BRIEF | {"concurrency": 30})
    assert result.points[0].errors
    assert regions(client) == []


def test_a_region_that_cannot_be_freed_is_named(server, client):
    def answer(request, body):
        return (
            (403, {}, b"")
            if request.path.endswith("/unregister")
            else forward(server.http_port, request, body)
        )

    events = []
    with http_server(answer) as url:
        assert tritonpack.bench(url, model="double", progress=events.append, **BRIEF).ok
    (warning,) = (event.message for event in events if event.warning)
    client.request(*warning.split()[-2:])


def test_an_interrupt_with_requests_in_the_queue_frees_the_region(server, client):
    def answered():
        return client.get_json("/v2/models/sleepy/stats")["model_stats"][0]["inference_count"]

    command = [sys.executable, "-m", "tritonpack", "bench", server.http_url, "-m", "sleepy"]
    before = answered()
    with subprocess.Popen([*command, "--shared-memory", "--concurrency=16,17,18"]) as process:
        wait_until(lambda: answered() > before + 3)
        assert len(regions(client)) == 1
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
