import json
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tritonpack
from tests.support.building import build_graph, python_model, refusal, serving
from tests.support.deploying import Site
from tests.support.models import scale
from tests.support.servers import wait_until
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.server.triton import LocalTriton

BATCH_SIZE_AND_LOOKUP = """(int64[N,1] x) => (int64[N,1] y, int64[N,1] rows) <int64[4] table = {10, 11, 12, 13}> {
    y = Gather(table, x)
    size = Shape<end = 1>(x)
    shape = Shape(x)
    rows = Expand(size, shape)
}"""


def test_a_dynamic_batch_runs_as_one_and_a_bad_request_fails_alone(tmp_path):
    model = build_graph(tmp_path, BATCH_SIZE_AND_LOOKUP).path
    io = "".join(
        f'{side} {{ name: "{name}" data_type: TYPE_INT64 dims: [1] }}'
        for side, name in [("input", "x"), ("output", "y"), ("output", "rows")]
    )
    batching = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 20000000 }"
    (model / "config.pbtxt").write_text(
        f'platform: "onnxruntime_onnx" {io} {batching} instance_group {{ count: 1 }}'
    )
    with (
        serving(model.parent) as server,
        HttpClient(server.http_url, Connection()) as client,
        ThreadPoolExecutor() as pool,
    ):

        def send(rows):
            try:
                outputs = client.infer("model", {"x": np.array(rows).reshape(-1, 1)}).outputs
            except EndpointError as error:
                return error.kind
            return outputs["y"].ravel().tolist(), outputs["rows"].max()

        assert list(pool.map(send, [[0], [1, 2], [3]])) == [([10], 4), ([11, 12], 4), ([13], 4)]
        assert list(pool.map(send, [[0], [1, 99], [3]])) == [([10], 1), "rejected", ([13], 1)]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_listens_on_loopback_and_leaves_no_process(tmp_path, stop):
    build_graph(tmp_path, scale(2))
    command = [
        sys.executable,
        "-m",
        "tritonpack",
        "serve",
        "repo",
        "--http-port=0",
        "--grpc-port=0",
        "--json",
    ]
    with psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as serve:
        url = json.loads(serve.stdout.readline())["http"]
        with HttpClient(url, Connection()) as client:
            assert client.is_model_ready("model")
        family = serve.children(recursive=True)
        addresses = [
            one.laddr.ip for child in family for one in child.net_connections() if one.status == "LISTEN"
        ]
        serve.send_signal(stop)
    assert [address.removeprefix("::ffff:") for address in addresses] == ["127.0.0.1"] * 2
    assert serve.returncode == (-9 if stop == signal.SIGKILL else 0)
    wait_until(lambda: all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in family))


def test_a_server_that_is_killed_is_not_blamed_on_its_log(tmp_path):
    build_graph(tmp_path, scale(2))
    with serving(tmp_path / "repo") as server:
        (triton,) = psutil.Process(server._guard.pid).children()
        triton.kill()
        assert refusal(server.wait).problem == "Triton stopped: it was killed"


def test_a_model_that_cannot_load_gives_tritons_reason(tmp_path):
    model = build_graph(tmp_path, scale(2)).path
    (model / "1" / "model.onnx").write_bytes(b"garbage")
    message = refusal(LocalTriton, model.parent).problem
    assert "failed to load 'model' version 1" in message
    assert "Protobuf parsing failed" in message
    assert "CudaDriverHelper" not in message


def test_a_port_in_use_and_a_missing_folder(cli, tmp_path, s3_url):
    build_graph(tmp_path, scale(2))
    assert "--http-port" in cli("serve", "repo", "--http-port", s3_url.rpartition(":")[2], code=1).stderr
    assert "no such folder" in cli("serve", "nowhere", code=1).stderr


@pytest.mark.parametrize("in_a_bucket", [True, False])
def test_a_target_is_served_before_its_first_release(tmp_path, bucket, in_a_bucket):
    store = bucket.address() if in_a_bucket else str(tmp_path / "store")
    site = Site(tmp_path, store).good(2).configure(roll="load", http=["http://127.0.0.1:1"])
    assert "tritonpack publish build prod" in refusal(site.run, "deploy").fix
    assert "--model-control-mode explicit" in refusal(site.run, "serve").fix
    assert refusal(tritonpack.serve, store, model_control_mode="explicit").problem == (
        "this store is empty" if in_a_bucket else "there is no such folder"
    )
    assert (bucket.keys(), (tmp_path / "store").exists()) == ([], False)

    with serving("prod", model_control_mode="explicit", project_dir=tmp_path) as server:
        site.configure(http=[server.http_url], state=f"{store}-records").run("deploy")
        assert [(model.name, model.condition) for model in site.run("status").models] == [("scale", "ok")]


@pytest.mark.timeout(60)
def test_paths_stay_text_in_the_shell_command_that_triton_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "my models; touch ran #"
    model = build_graph(folder, scale(2)).path
    with serving(model.parent) as server:
        assert not tritonpack.smoke(server.http_url, repo=model.parent).failures
    assert not (tmp_path / "ran").exists()

    model.rename(model.with_name("my model"))
    assert "a model of this name" in refusal(serving(model.parent).__enter__).problem
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert "set TMPDIR" in refusal(serving(model.parent).__enter__).fix
    assert list(folder.glob("tritonpack-serve-*")) == []


def test_a_package_that_a_model_lacks_is_to_go_into_the_servers_python(tmp_path, cli):
    python_model(tmp_path / "repo" / "m", "", "import not_installed")
    python = cli("serve", "--install", "--json").json()["python"]
    assert f"{python} -m pip install PACKAGE" in refusal(serving(tmp_path / "repo").__enter__).fix
    assert "either what to serve or --install" in cli("serve", code=2).stderr
