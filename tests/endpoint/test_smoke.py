import json
import socket
import threading
import time
from contextlib import ExitStack
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, strategies

import tritonpack
from tests.support.building import build_graph, details, python_model, refusal, serving, smoke
from tests.support.gateway import TOKEN, Certificates, forward, grpc_gateway, http_gateway, http_server
from tests.support.models import ADD_SUB, scale
from tests.support.servers import free_port
from tritonpack.endpoint.connection import Connection, http_url, redact
from tritonpack.server.triton import LocalTriton

ONE_INT = 'input [{ name: "x" data_type: TYPE_INT32 dims: [1] }] output [{ name: "y" data_type: TYPE_INT32 dims: [1] }]'
RUNNING_TOTAL = (
    f"max_batch_size: 1 {ONE_INT} sequence_batching {{ }}",
    """
class TritonPythonModel:
    def execute(self, requests):
        (request,) = requests
        starts = request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
        self.total = request.inputs()[0].as_numpy() + (0 if starts else self.total)
        return [pb.InferenceResponse([pb.Tensor("y", self.total)])]
""",
)
COUNT_UP = (
    f"{ONE_INT} model_transaction_policy {{ decoupled: true }}",
    """
class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for number in range(request.inputs()[0].as_numpy()[0]):
                sender.send(pb.InferenceResponse([pb.Tensor("y", np.array([number], np.int32))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
""",
)
HTML_502 = (502, {"Content-Type": "text/html"}, b"<html><head><title>502 Bad Gateway</title></head></html>")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    build_graph(folder, scale(2), "scale")
    python_model(folder / "repo" / "total", *RUNNING_TOTAL)
    python_model(folder / "repo" / "count", *COUNT_UP)
    return folder / "repo"


@pytest.fixture(scope="module")
def server(repository):
    with serving(repository) as running:
        yield running


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates.create(tmp_path_factory.mktemp("certificates"))


def failures(report):
    return [check.failure for check in report.failures]


def test_with_no_repository_it_says_that_only_types_and_shapes_were_checked(server):
    report = smoke(server)
    assert report.ok, report.failures
    assert len(details(report)) == 6
    assert set(details(report).values()) == {"only types and shapes were checked"}


def test_a_wrong_answer_and_wrong_metadata(server, tmp_path):
    build_graph(tmp_path, scale(2.1), "scale")
    report = smoke(server, repo=tmp_path / "repo")
    assert failures(report) == ["wrong answer"] * 2
    assert report.failures[0].detail.startswith('"y" differs by up to 0.')
    build_graph(tmp_path, ADD_SUB, "scale")
    report = smoke(server, repo=tmp_path / "repo")
    assert failures(report) == ["wrong metadata"] * 2
    assert 'no input "INPUT0"' in report.failures[0].detail


def test_no_model_to_test_is_a_failure(cli, repository, server, tmp_path):
    with LocalTriton(repository, control_mode="explicit", load=()) as empty:
        assert "no model to test" in cli("smoke", empty.http_url, code=1).stderr
    (tmp_path / "empty").mkdir()
    assert "no model to test" in cli("smoke", server.http_url, "--repo", "empty", code=1).stderr
    assert failures(smoke(server, models=["absent"])) == ["not ready"] * 2


def test_a_model_that_failed_to_load_comes_with_tritons_reason(tmp_path):
    python_model(tmp_path / "broken", ONE_INT, "raise RuntimeError('the vocabulary is missing')")
    with LocalTriton(tmp_path, arguments=["--exit-on-error=false"]) as broken:
        report = smoke(broken)
    assert set(failures(report)) == {"not ready"}
    assert all("the vocabulary is missing" in check.detail for check in report.failures)


def kserve(x, y):
    return {
        side: [{"name": name, "datatype": "INT32", "data": data}]
        for side, name, data in [("inputs", "x", x), ("outputs", "y", y)]
    }


def test_a_sequence_model_gets_the_samples_as_one_sequence(server, tmp_path):
    for last, failed in [(7, []), (4, ["wrong answer"] * 2)]:
        (tmp_path / "s.json").write_text(json.dumps([kserve([3], [3]), kserve([4], [last])]))
        assert failures(smoke(server, models=["total"], samples=tmp_path / "s.json")) == failed


def test_a_decoupled_models_replies_are_joined(server, tmp_path):
    for replies, failed in [([0, 1, 2], []), ([0, 1], ["wrong answer"] * 2)]:
        (tmp_path / "s.json").write_text(json.dumps(kserve([3], replies)))
        assert failures(smoke(server, models=["count"], samples=tmp_path / "s.json")) == failed


def test_own_samples_in_more_rows_than_a_batch_holds(server, tmp_path):
    x = np.arange(200.0).reshape(50, 4)
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", y=2 * x)
    report = smoke(server, models=["scale"], samples=tmp_path / "in.npz", expected=tmp_path / "out.npz")
    assert details(report)["grpc", "scale"] == "reference answers match (2 sent), largest error 0"


def test_a_latency_limit(server):
    assert failures(smoke(server, models=["scale"], max_latency_ms=1e-3)) == ["too slow"] * 2
    assert smoke(server, models=["scale"], max_latency_ms=1e6).ok


@pytest.mark.parametrize("path", ["/team/triton", "/team/triton/", "/team/triton/v2"])
def test_a_path_prefix(server, path):
    with http_gateway(server.http_port, prefix="/team/triton") as url:
        assert tritonpack.smoke(url + path, token=TOKEN).ok
        assert failures(tritonpack.smoke(url, token=TOKEN)) == ["404"]


def test_tls_with_a_private_ca_client_certificates_and_extra_headers(server, certificates):
    gate = {"certificates": certificates, "mutual": True, "demands": {"svc": "is-7"}}
    with http_gateway(server.http_port, **gate) as url, grpc_gateway(server.grpc_address, **gate) as address:
        right = {
            "token": TOKEN,
            "ca_cert": certificates.ca,
            "client_cert": certificates.client,
            "headers": {"SVC": "is-7"},
        }

        def run(grpc=address, **changes):
            return failures(tritonpack.smoke(url, grpc=grpc, **right | changes))

        assert run() == run(f"https://{address}") == []
        assert run(ca_cert=None) == ["tls"] * 2
        assert run(headers={}) == ["403"] * 2
        assert len(run(client_cert=None)) == 2


def test_a_refused_token_fails_at_once_and_is_never_shown(cli, server, tmp_path):
    wrong = "wrong-9a8b7c6d5e4f3a2b"
    with http_gateway(server.http_port) as url, grpc_gateway(server.grpc_address) as grpc:
        command = ["smoke", url, "--grpc", grpc, "--wait", "3000", "--junit", "out/report.xml"]
        results = [
            cli(*command, *flags, code=1, env={"TRITONPACK_TOKEN": wrong}) for flags in ([], ["--json"])
        ]
        junit = (tmp_path / "out" / "report.xml").read_text()
        (tmp_path / "token").write_bytes(f"\ufeffBearer {TOKEN} \r\n".encode())
        cli(*command, "--token-file", "token")
    assert "bad credentials: Bearer ***" in results[0].stderr
    assert wrong[:8] not in junit + "".join(result.stdout + result.stderr for result in results)
    assert [failure.get("type") for failure in ElementTree.fromstring(junit).iter("failure")] == [
        "401",
        "401",
    ]


def test_the_token_follows_no_redirect():
    seen = []
    with (
        http_server(lambda request, _: seen.append(request) or (200, {}, b"")) as elsewhere,
        http_server(lambda request, _: (307, {"Location": elsewhere + request.path}, b"")) as url,
    ):
        assert failures(tritonpack.smoke(url, token=TOKEN)) == ["redirect"]
    assert not seen


@pytest.mark.parametrize("reply", [HTML_502, (200, {"Content-Type": "text/html"}, b"<title>Sign in</title>")])
def test_a_proxys_page_is_named(reply):
    with http_server(lambda *_: reply) as url:
        report = tritonpack.smoke(url, grpc=url)
    assert failures(report) == ["proxy", "proxy"]
    assert "HTML page" in report.failures[0].detail
    assert "does not speak gRPC" in report.failures[1].detail


def test_refused_hung_and_unknown_hosts(monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    assert failures(tritonpack.smoke(address, grpc=address)) == ["refused"] * 2
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert failures(tritonpack.smoke(address, grpc=address, timeout=0.2)) == ["timeout"] * 2

    def no_such_host(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    assert failures(tritonpack.smoke("http://localhost:8000")) == ["dns"]


def test_a_restricted_api_is_forbidden_not_an_outage(repository):
    flags = ["--http-restricted-api=health:key=open", "--grpc-restricted-protocol=health:key=open"]
    with LocalTriton(repository, control_mode="explicit", load=["scale"], arguments=flags) as restricted:
        assert failures(smoke(restricted, wait=3000)) == ["403"] * 2
        assert smoke(restricted, headers={"key": "open", "triton-grpc-protocol-key": "open"}).ok


def test_wait_outlasts_an_endpoint_that_wakes_up(server):
    asleep = iter([HTML_502, (503, {}, b"scaling up"), (400, {}, b"")] * 2)
    with http_server(
        lambda request, body: next(asleep, None) or forward(server.http_port, request, body)
    ) as url:
        assert not tritonpack.smoke(url).ok
        assert tritonpack.smoke(url, wait=60).ok


def test_wait_outlasts_a_server_that_starts(repository):
    ports = {"http_port": free_port(), "grpc_port": free_port()}
    with ExitStack() as stack:
        starter = threading.Thread(
            target=lambda: time.sleep(0.3) or stack.enter_context(LocalTriton(repository, **ports))
        )
        starter.start()
        report = tritonpack.smoke(grpc=f"127.0.0.1:{ports['grpc_port']}", wait=120)
        starter.join()
    assert report.ok


def test_addresses():
    assert http_url("localhost:8000", Connection(token="t")) == "http://localhost:8000"
    assert http_url("infer.example:8000/a/", Connection()) == "http://infer.example:8000/a"
    assert http_url("infer.example:8000", Connection(token="t")) == "https://infer.example:8000"
    assert "hunter2" not in str(refusal(tritonpack.smoke, "https://me:hunter2@127.0.0.1:1"))
    assert "hunter2" not in str(refusal(tritonpack.smoke, "127.0.0.1:1", token="hunter2\nX-Other: 1"))


@given(strategies.text("abcdef0123456789", min_size=12), strategies.integers(8, 12), strategies.text("xyz "))
def test_a_secret_that_was_cut_short_is_still_hidden(secret, kept, around):
    assert redact(f"{around}{secret[:kept]}{around}", [secret]) == f"{around}***{around}"
