import csv
import itertools
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import tritonpack
from tests.support.building import refusal
from tests.support.gateway import TOKEN, Certificates, forward, grpc_gateway, http_gateway, http_server
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.load.meter import Meter
from tritonpack.endpoint.load.results import Load
from tritonpack.endpoint.load.window import Effort

BRIEF = Effort(0.15, 0.15)
ROW = {"x": np.ones((1, 4), np.float32)}


def bench(url=None, **options):
    return tritonpack.bench(url, **{"model": "double", "concurrency": 2, "max_seconds": 0.15, **options})


def address(server, protocol):
    return {"url": server.http_url} if protocol == "http" else {"grpc": server.grpc_address}


def successes(server, model):
    with HttpClient(server.http_url, Connection()) as client:
        return client.get_json(f"/v2/models/{model}/stats")["model_stats"][0]["inference_stats"]["success"][
            "count"
        ]


@contextmanager
def meddling(server, on_infer):
    """A gateway that answers inferences after the first with `on_infer`, unless that returns None."""
    numbers = itertools.count()

    def answer(request, body):
        number = next(numbers) if request.path.endswith("/infer") else 0
        return (number and on_infer(number, request)) or forward(server.http_port, request, body)

    with http_server(answer) as url:
        yield url


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_sweep_counts_only_what_the_server_served(server, protocol):
    before = successes(server, "double")
    result = bench(
        **address(server, protocol), concurrency="1:3:2", processes=2, batch_size=2, max_seconds=0.3
    )
    assert result.ok
    assert (result.protocol, result.inputs) == (protocol, "x [2, 4]")
    assert [point.concurrency for point in result.points] == [1, 3]
    assert 0 < sum(point.requests for point in result.points) < successes(server, "double") - before
    assert all(0 < one.p50_ms <= one.p95_ms <= one.p99_ms for one in result.points)
    assert result.points[0].mean_batch_size == pytest.approx(2, rel=0.5)
    assert result.points[0].compute_ms > 0


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_requests_larger_than_any_window_with_a_shape_that_carries_over(server, protocol):
    result = bench(**address(server, protocol), model="words", shapes={"ids": [400_000]})
    assert result.inputs == "ids [1, 400000], mask [1, 400000]"
    assert result.ok


def test_a_rate_beyond_the_server_shows_as_latency_from_the_intended_start(server):
    result = bench(server.http_url, model="sleepy", concurrency=None, rate="60", max_seconds=0.4)
    (point,) = result.points
    assert point.fell_behind
    assert point.throughput < 25
    assert point.p95_ms > 300
    assert result.best is None


def test_a_rate_is_never_exceeded(server):
    before = successes(server, "double")
    (point,) = bench(server.http_url, concurrency=None, rate=50, max_seconds=0.5, processes=2).points
    assert (point.rate, point.concurrency, point.errors) == (50, None, 0)
    assert 0 < point.requests < successes(server, "double") - before


def test_gateways_with_a_token_a_prefix_and_mutual_tls(server, tmp_path):
    files = Certificates.create(tmp_path)
    guard = {"demands": {"x-team": "a"}, "certificates": files, "mutual": True}
    access = {"token": TOKEN, "headers": {"X-Team": "a"}, "ca_cert": files.ca, "client_cert": files.client}
    with http_gateway(server.http_port, prefix="/team/a", **guard) as url:
        assert bench(f"{url}/team/a", **access).ok
        error = refusal(bench, f"{url}/team/a", **access | {"token": "wrong-0123456789"})
    assert error.kind == "401"
    assert "0123456789" not in str(error)
    with grpc_gateway(server.grpc_address, **guard) as gateway:
        assert bench(grpc=f"https://{gateway}", **access).ok


def test_load_goes_through_the_proxy_that_the_environment_names(server, monkeypatch):
    origin, asked = "http://127.0.0.2:9", []

    def proxy(request, body):
        asked.append((request.path, request.headers["Proxy-Authorization"]))
        return forward(server.http_port, request, body, request.path.removeprefix(origin))

    with http_server(proxy) as url:
        monkeypatch.setenv("http_proxy", url.replace("//", "//me:pw@"))
        monkeypatch.setenv("no_proxy", "")
        result = bench(origin)
    assert result.ok
    assert asked.count((f"{origin}/v2/models/double/infer", "Basic bWU6cHc=")) > result.points[0].requests


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((503, {}, f"busy, {TOKEN}".encode()), "HTTP 503: busy, ***"),
        ((200, {"Content-Type": "text/html"}, b"<p>Sign in"), "HTTP 200: a proxy's HTML page"),
    ],
)
def test_failures_are_no_throughput_and_end_the_sweep(server, reply, said):
    with meddling(server, lambda *_: reply) as url:
        result = bench(url, token=TOKEN, concurrency="1,2")
    (point,) = result.points
    assert (point.throughput, point.p95_ms, point.first_error) == (0, None, said)
    assert point.errors
    assert not result.ok


def test_a_request_that_hangs_is_an_error(server):
    release = threading.Event()

    def hang(number, _):
        release.wait(60 if number == 1 else 0)

    with meddling(server, hang) as url:
        (point,) = bench(url, timeout=2).points
        release.set()
    assert point.errors >= 1
    assert point.first_error == "the server did not answer within 2 s"


def test_a_lost_reply_is_waited_for_only_a_little_longer_than_the_others(server):
    release = threading.Event()

    def hang(number, _):
        release.wait(120 if number == 1 else 0)

    with (
        meddling(server, hang) as url,
        HttpClient(url, Connection()) as client,
        Meter(client, "double", [ROW]) as meter,
    ):
        first, second = (
            meter.measure(Load(concurrency=2), Effort(0.15, 0.15, awaits_timeouts=False)) for _ in range(2)
        )
        release.set()
    assert first.errors == 1
    assert "of the load's end" in first.first_error
    assert second.errors == 0 < second.requests


def test_a_slow_model_is_not_taken_for_one_that_loses_replies(server):
    with (
        meddling(server, lambda *_: time.sleep(2.6)) as url,
        HttpClient(url, Connection()) as client,
        Meter(client, "double", [ROW]) as meter,
    ):
        point = meter.measure(Load(concurrency=1), replace(BRIEF, awaits_timeouts=False))
    assert point.errors == 0
    assert point.p95_ms > 2600


def test_a_gateway_that_closes_connections_and_hides_all_but_inference(server):
    def answer(request, body):
        if request.path.endswith(("/stats", "/config")):
            return 403, {}, b"private"
        status, headers, content = forward(server.http_port, request, body)
        return status, headers | {"Connection": "close"}, content

    with http_server(answer) as url:
        result = bench(url)
    assert result.ok
    assert result.best.queue_ms is None


def test_waiting_for_a_server_that_is_starting(server):
    refusals = iter([(503, {}, b"starting")] * 2)
    with http_server(lambda *request: next(refusals, None) or forward(server.http_port, *request)) as url:
        assert bench(url, wait=60).ok


def test_a_target_brings_its_address_token_and_samples(server, project, tmp_path):
    tritonpack.publish(project / "build", tmp_path / "store")
    (tmp_path / "token").write_text(TOKEN)
    with grpc_gateway(server.grpc_address) as gateway:
        table = f'[targets.staging]\nstore = "store"\ngrpc = "{gateway}"\ntoken_file = "token"\n'
        (tmp_path / "tritonpack.toml").write_text(table)
        result = bench("staging", model="words", project_dir=tmp_path)
    assert (result.ok, result.protocol) == (True, "grpc")


def test_your_own_samples_are_cut_into_batches(server, tmp_path):
    np.savez(tmp_path / "own.npz", ids=np.ones((5, 7), np.int64), mask=np.ones((5, 7), np.int64))
    result = bench(server.http_url, model="words", samples=tmp_path / "own.npz", batch_size=2)
    assert (result.ok, result.inputs) == (True, "ids [2, 7], mask [2, 7]")


def test_a_grpc_failure_keeps_the_servers_words(server):
    with GrpcClient(server.grpc_address, Connection()) as client, Meter(client, "missing", [ROW]) as meter:
        point = meter.measure(Load(concurrency=2), BRIEF)
    assert point.throughput == 0
    assert "unknown model" in point.first_error


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"model": None}, "name one with -m"),
        ({"model": "duoble"}, 'did you mean "double"'),
        ({"shapes": {"z": [4]}}, 'no input "z"'),
        ({"shapes": {"x": [1, 4]}}, "fit [4]"),
        ({"batch_size": 33}, "takes from 1 to 32"),
        ({"concurrency": "4:1"}, "rising range"),
        ({"concurrency": "1:inf"}, "rising range"),
        ({"concurrency": "1:9000"}, "more than 200 points"),
        ({"concurrency": "1.5"}, "whole numbers"),
        ({"concurrency": "nan"}, "keep above 0"),
        ({"rate": 5}, "sweep one of them"),
        ({"latency_budget_ms": -1}, "above 0"),
        ({"protocol": "grpc"}, "no grpc address"),
        ({"baseline": "absent.json"}, "no such file"),
    ],
)
def test_mistakes(server, options, said):
    assert said in str(refusal(bench, server.http_url, **options))


def test_the_command_writes_its_reports_and_fails_on_a_regression(server, project, cli, tmp_path):
    command = ["bench", server.http_url, "-m", "sleepy", "--repo", project / "build", "--concurrency", "1"]
    command += ["--max-seconds", "0.2"]
    earlier = cli(*command, "--json", "--csv", "out/points.csv", "--html", "out/page.html").json()
    (point,) = earlier["points"]
    assert point["p50_ms"] >= 50
    assert earlier["best"] == point
    (row,) = csv.DictReader((tmp_path / "out/points.csv").read_text().splitlines())
    assert float(row["throughput"]) == point["throughput"]
    assert (tmp_path / "out/page.html").read_text().count("<polyline") == 4

    point |= {"throughput": 1000, "p95_ms": 1}
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    run = cli(*command, "--baseline", "earlier.json", "--latency-budget", "10", code=1)
    assert "No point was sustained without errors within a p95 of 10 ms" in run.stdout
    assert "throughput fell from 1,000" in run.stderr
    assert "p95 rose from 1.00" in run.stderr
    other = refusal(bench, server.http_url, concurrency=1, baseline=tmp_path / "earlier.json")
    assert other.problem == 'the baseline has model "sleepy", and this run has "double"'


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("URL -m double --max-tokens 64", "--max-tokens is for a language model"),
        ("URL --no-cuda-graphs --plugin p.so", "--no-cuda-graphs, --plugin cannot be used on a server"),
        ("URL --max-regression 5", "give --baseline"),
        ("URL -m double --csv out --html ./out", "the same file"),
        ("model.plan -m double --shape x:4", "--model, --shape cannot be used on a plan"),
    ],
)
def test_no_flag_is_ignored(server, cli, flags, said):
    assert said in cli("bench", *flags.replace("URL", server.http_url).split(), code=2).stderr


def test_the_command_names_a_model_that_is_missing_behind_a_gateway_for_triton_alone(server, cli):
    def answer(request, body):
        return forward(server.http_port, request, body) if "/v2" in request.path else (403, {}, b"no")

    with http_server(answer) as url:
        assert 'did you mean "double"' in cli("bench", url, "-m", "duoble", code=1).stderr


def test_a_run_that_failed_is_no_baseline(server, tmp_path):
    with meddling(server, lambda *_: (503, {}, b"busy")) as url:
        (tmp_path / "failed.json").write_text(bench(url).model_dump_json())
    assert "anything would pass" in refusal(bench, server.http_url, baseline=tmp_path / "failed.json").problem
