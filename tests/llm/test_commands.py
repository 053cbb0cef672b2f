"""Language models through `bench`, `publish` and `deploy`, as a user types them."""

import pytest

import tritonpack
from tests.llm.folders import build, hugging_face_model
from tests.llm.test_openai import fake, saying
from tests.support.building import refusal, serving
from tests.support.gateway import forward, http_server

BRIEF = ["--concurrency", "1,2", "--max-tokens", "3"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    build(folder, hugging_face_model(folder / "tiny"))
    with serving(folder / "build") as running:
        yield running


def add_target(folder, server, name="prod", **keys):
    keys |= {"store": f"{name}-store", "http": server.http_url, "grpc": server.grpc_address}
    with (folder / "tritonpack.toml").open("a") as file:
        file.write(f"[targets.{name}]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items()))


def tokens(run):
    return [level["output_tokens"] for level in run.json()["levels"]]


def test_bench_times_the_tokens_of_a_url_or_a_target(server, cli, tmp_path):
    assert tokens(cli("bench", server.http_url, *BRIEF, "--json")) == [12, 24]
    add_target(tmp_path, server)
    assert "FIRST TOKEN MS" in cli("bench", "prod", "-m", "chat", "--protocol", "http", *BRIEF).stdout
    assert "timed over HTTP" in cli("bench", "prod", "--protocol", "grpc", code=2).stderr


def test_bench_finds_an_openai_server(cli):
    with fake(saying("five")) as url:
        assert cli("bench", url, *BRIEF, "--wait", "600", "--json").json()["routes"] == "openai"


def test_bench_waits_for_a_language_model_that_is_loading(server, cli):
    refusals = iter([(503, {}, b"starting"), (400, {}, b'{"error": "chat is not ready"}')])
    with http_server(lambda *request: next(refusals, None) or forward(server.http_port, *request)) as url:
        assert tokens(cli("bench", url, "-m", "chat", "--wait", "60", *BRIEF, "--json")) == [12, 24]


def test_grpc_and_the_load_test_point_to_the_token_benchmark(server, cli):
    assert "timed over HTTP" in cli("bench", "--grpc", server.grpc_address, code=2).stderr
    assert "tritonpack.bench_text" in refusal(tritonpack.bench, server.http_url).fix


def test_flags_of_the_load_test_are_refused_even_at_their_defaults(server, cli):
    flags = {"--repo": "r", "--samples": "s", "--shape": "x:1", "--batch-size": 1, "--max-seconds": 5}
    flags |= {"--processes": 1, "--rate": 1, "--latency-budget": 1, "--baseline": "b", "--html": "h"}
    said = cli("bench", server.http_url, *(word for pair in flags.items() for word in pair), code=2).stderr
    assert "cannot be used on a language model" in said
    assert [flag for flag in flags if flag not in said] == []


def test_a_targets_gpu_memory_guards_its_store(server, tiny, cli, tmp_path):
    build(tmp_path, tiny)
    add_target(tmp_path, server, "small", gpu_memory="200MiB", roll="poll")
    add_target(tmp_path, server, "large", gpu_memory="1GiB")
    for command in (["publish", "build"], ["deploy"], ["deploy", "--dry-run"]):
        assert "1,024 tokens does not fit 200 MiB" in cli(*command, "small", code=1).stderr
    assert not (tmp_path / "small-store/chat").exists()
    cli("publish", "build", "large")
    assert "does not fit 200 MiB" in cli("promote", "large", "small", code=1).stderr
    assert (tmp_path / "large-store/chat/1/model.yaml").is_file()
