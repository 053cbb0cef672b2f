"""The OpenAI routes: llama.cpp's server with a real model, and a fake for the failures."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

import tritonpack
from tests.llm.folders import SMOLLM
from tests.llm.gguf_file import write_gguf
from tests.support.building import details, refusal
from tests.support.gateway import http_server
from tests.support.servers import answers, find_program, free_port, running, wait_until
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.generation import PROMPT
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.smoke import SmokeTest
from tritonpack.workflows.bench_text import bench_text, is_language_model
from tritonpack.workflows.endpoints import resolve_endpoint


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (program := find_program("llama-server")):
        pytest.skip("llama.cpp's llama-server is not installed")
    folder = Path(snapshot_download(SMOLLM, allow_patterns=["*.json", "*.safetensors"]))
    model, port = write_gguf(folder, tmp_path_factory.mktemp("gguf") / "smol.gguf"), free_port()
    flags = f"--host 127.0.0.1 --port {port} --alias smol --ctx-size 1024 --parallel 2 --threads 1"
    with running([program, "--model", model, *flags.split()]):
        wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"), what="llama.cpp's health check")
        yield f"http://127.0.0.1:{port}"
    model.unlink()


def test_smoke(llama):
    report = tritonpack.smoke(llama)
    assert [(one.name, one.failure) for one in report.checks] == [
        (name, None) for name in ("live", "ready", "inference", "chat")
    ]
    assert details(report)["http", "smol"].startswith('generated "five, six, seven')
    (failure,) = tritonpack.smoke(f"{llama}/v1", models=["small"]).failures
    assert (failure.failure, failure.fix) == ("no model", 'did you mean "smol"?')


def test_bench(llama):
    endpoint = resolve_endpoint(llama)
    assert is_language_model(endpoint)
    result = bench_text(endpoint, concurrency=[1, 2], max_tokens=8, requests=1)
    assert (result.routes, result.model) == ("openai", "smol")
    assert [level.output_tokens for level in result.levels] == [8, 16]
    assert all(level.time_per_output_token_ms and level.tokens_per_second for level in result.levels)


def test_an_openai_server_cannot_vouch_for_a_release(llama):
    report = SmokeTest([Expectation("smol", versions=(1,))]).run(resolve_endpoint(llama).clients())
    assert [(one.name, one.failure) for one in report.checks] == [("live", "404")]


@contextmanager
def fake(completion, streamed=None):
    """Refuses chat, as trtllm-serve does for a base model."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200 if self.path == "/v1/models" else 404, json.dumps({"data": [{"id": "m"}]}))

        def do_POST(self):
            if not self.path.startswith("/v1/"):
                self.reply(404, "")
                return
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if "messages" in body:
                self.reply(400, json.dumps({"object": "error", "message": "no chat template is set"}))
            elif body.get("stream"):
                self.reply(200, f"data: {json.dumps(streamed or completion)}\n\ndata: [DONE]\n\n")
            else:
                self.reply(200, json.dumps(completion))

        def reply(self, status, text):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def saying(text):
    return {"choices": [{"text": text}]}


@pytest.mark.parametrize(
    ("completion", "streamed", "problem"),
    [
        (saying(PROMPT), None, "the reply only repeats the prompt"),
        (saying(f"<s> {PROMPT.upper()} {PROMPT[:20]}</s>"), None, "the reply only repeats the prompt"),
        (saying("!!!!!!"), None, "the reply holds no words"),
        (saying("five"), saying(PROMPT), "the stream only repeats the prompt"),
        (saying("five"), {"error": "out of memory"}, "out of memory"),
        ({"choices": [{"text": 5}]}, None, "not in OpenAI's format"),
    ],
)
def test_what_is_no_answer(completion, streamed, problem):
    with fake(completion, streamed) as url:
        (failure,) = tritonpack.smoke(url).failures
    assert problem in failure.detail


def test_an_answer_may_follow_the_prompt_and_a_base_model_has_no_chat():
    with fake(saying(f"{PROMPT} five")) as url:
        report = tritonpack.smoke(url)
    assert report.ok
    assert details(report, "chat") == {("http", "m"): "not checked: the model has no chat template"}


@pytest.mark.parametrize("streams", [True, False])
def test_only_a_hang_up_after_a_stream_is_tried_again(streams):
    def answer(request, _):
        if getattr(request, "has_answered", False):
            raise ConnectionAbortedError
        request.has_answered = True
        return 200, {}, b'data: {"n": 1}\n\n' if streams else b"{}"

    with http_server(answer) as url, HttpClient(url, Connection()) as client:
        if streams:
            assert [list(client.events("/", {})) for _ in range(3)] == [[{"n": 1}]] * 3
        else:
            client.post_json("/", {})
            assert refusal(client.post_json, "/", {}).kind == "unavailable"


def test_bench_does_not_time_an_echo():
    with fake(saying(PROMPT)) as url:
        assert "only repeats the prompt" in refusal(bench_text, resolve_endpoint(url)).problem
