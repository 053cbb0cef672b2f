import re
import shutil
import signal
import subprocess
import sys

import pytest
import tomlkit

import tritonpack
from tests.support.building import refusal
from tests.support.gateway import forward, http_server
from tests.support.models import scale, write_model
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.progress import silent
from tritonpack.project.file import Project, load_project, validate
from tritonpack.repository.config import parse_config
from tritonpack.repository.layout import ModelFolder
from tritonpack.workflows.tune.limits import as_written, largest_batch, smallest_batch
from tritonpack.workflows.tune.overrides import Overrides
from tritonpack.workflows.tune.project_lines import changes_for, format_lines, write_changes
from tritonpack.workflows.tune.setting import Setting

TUNED = Setting(instances=2, max_batch_size=8, queue_delay_us=400)
CHANGES = {
    "max_batch_size": 8,
    "instance_group": [{"count": 2}],
    "dynamic_batching": {"max_queue_delay_microseconds": 400},
}
LAYOUTS = [
    '# top\n[models.m]\nsource = "m.onnx"  # one\n\n# about prod\n[targets.prod]\nstore = "s"\n',
    '[models.m]\nsource = "m.onnx"',
    '\ufeff# top\r\n[models.m]\r\nsource = "m.onnx"  # one\r\n',
    '[models.m]\nsource = "m.onnx"\n[models.m.triton]  # one\ninstance_group = [{ count = 1 }]  # two\n',
    '[models.m]\nsource = "m.onnx"\ntriton.max_batch_size = 4  # one\ntriton.dynamic_batching = {}\nversion = 1\n',
    '[models.m]\nsource = "m.onnx"\ntriton = { max_batch_size = 4 }  # one\n',
    '[models]\nm = { source = "m.onnx" }  # one\n',
    'models.m.source = "m.onnx"  # one\nproject = "p"\n',
    '[models.m]\nsource = "m.onnx"\ndims.n = 4  # one\n[models.m.tolerance]\nrtol = 0.1\n',
    '[models.m]\nsource = "m.onnx"\n[models.o]\nsource = "o"\n[[models.m.triton.instance_group]]\ncount = 3  # one\n',
    '[models.m]\nsource = "m.onnx"\n[models.m.triton.dynamic_batching]\n# one\nmax_queue_delay_microseconds = 1\n',
]


@pytest.fixture
def client(server):
    with HttpClient(server.http_url, Connection()) as opened:
        yield opened


@pytest.mark.parametrize("text", LAYOUTS)
def test_writing_keeps_comments_in_any_layout(tmp_path, text):
    path = tmp_path / "tritonpack.toml"
    path.write_bytes(text.encode())
    write_changes(path, "m", CHANGES)
    written = path.read_bytes().decode()
    assert load_project(tmp_path).models["m"].triton == CHANGES
    assert re.findall("#.*", written) == re.findall("#.*", text)
    assert written.count("\r\n") == (written.count("\n") if "\r" in text else 0)


@pytest.mark.parametrize("table", ["", "[models.m.triton]\nmax_batch_size = 4\n"])
def test_a_comment_stays_with_the_table_below_it(tmp_path, table):
    (path := tmp_path / "tritonpack.toml").write_text(LAYOUTS[0].replace("# one\n", f"# one\n{table}"))
    write_changes(path, "m", CHANGES)
    assert "\n\n# about prod\n[targets.prod]" in path.read_text()


def test_the_batch_limit_respects_what_the_user_wrote():
    served = parse_config(
        b"""platform: "onnxruntime_onnx" max_batch_size: 32 model_warmup { batch_size: 32 }
        dynamic_batching { preferred_batch_size: 32 }""",
        "",
    )

    def outcome(others=None, **keys):
        keys.setdefault("backend", "onnxruntime")
        project = validate(Project, {"models": {"m": {"source": "m.onnx", **keys}, **(others or {})}})
        written = as_written("m", served, project)
        limits = smallest_batch("m", written, project, []), largest_batch("m", served, project)
        return limits, changes_for(TUNED, served, written)["dynamic_batching"].get("preferred_batch_size")

    assert outcome() == ((1, 128), None)
    assert outcome(backend="tensorrt") == ((1, 32), None)
    assert outcome({"e": {"steps": ["m"], "max_batch_size": 4}}, max_batch_size=32) == ((4, 32), None)
    assert outcome(triton={"model_warmup": [{"batch_size": 8}]}) == ((8, 128), None)
    assert outcome(triton={"dynamic_batching": {"preferred_batch_size": [32]}}) == ((1, 128), [])


def test_the_printed_lines_build_the_setting_that_was_measured(tmp_path):
    write_model(tmp_path / "m.onnx", scale(2))
    table = '[models.m]\nsource = "m.onnx"\nbackend = "onnxruntime"\ndims.batch = { min = 1, opt = 8, max = 32 }\n'
    (path := tmp_path / "tritonpack.toml").write_text(table)
    config = ModelFolder(tritonpack.build(project_dir=tmp_path).repository / "m").config
    path.write_text(table + format_lines("m", changes_for(TUNED, config, config)))
    assert Setting.of(ModelFolder(tritonpack.build(project_dir=tmp_path).repository / "m").config) == TUNED


@pytest.mark.parametrize(("limit", "graphs"), [(8, []), (20, [12, 16, 20])])
def test_a_tuned_limit_keeps_the_engine_and_fits_its_graphs_and_warm_up(tmp_path, limit, graphs):
    tuned = TUNED.model_copy(update={"max_batch_size": limit})
    pytest.importorskip("tensorrt_rtx")
    write_model(tmp_path / "m.onnx", scale(2))
    (path := tmp_path / "tritonpack.toml").write_text(
        '[models.m]\nsource = "m.onnx"\nbackend = "tensorrt-rtx"\n'
    )
    folder = tritonpack.build(project_dir=tmp_path).repository / "m"
    before, plan = ModelFolder(folder).config, (folder / "1/model.plan").read_bytes()
    write_changes(path, "m", changes_for(tuned, before, as_written("m", before, load_project(tmp_path))))
    tritonpack.build(project_dir=tmp_path)
    after, measured = ModelFolder(folder).config, tuned.applied_to(before)
    assert (folder / "2/model.plan").read_bytes() == plan
    assert Setting.of(after) == tuned
    assert list(after.instance_group[0].profile) == ["0", "1", "2"]
    assert [graph.batch_size for graph in after.optimization.cuda.graph_spec] == [*range(1, 9), *graphs]
    assert (after.optimization, after.model_warmup) == (measured.optimization, measured.model_warmup)
    assert tritonpack.check(folder).ok


def test_a_model_that_cannot_be_tuned_does_not_cost_the_others_their_result(project, tmp_path):
    write_model(tmp_path / "m.onnx", scale(2))
    shutil.copytree(project / "sleepy", tmp_path / "stream")
    with (tmp_path / "stream/config.pbtxt").open("a") as file:
        file.write("model_transaction_policy { decoupled: true }")
    (tmp_path / "tritonpack.toml").write_text(
        '[models.stream]\nsource = "stream"\n'
        '[models.m]\nsource = "m.onnx"\nbackend = "onnxruntime"\ntriton.max_batch_size = 4\n'
    )
    events = []
    result = tritonpack.tune(
        latency_budget_ms=0.001, time_limit=0.1, project_dir=tmp_path, progress=events.append
    )
    assert [model.name for model in result.models] == ["m"]
    assert 'not tuned: "stream" streams its replies' in str(events)


def test_a_limit_from_an_earlier_run_is_named_as_the_end_of_the_search(server, tmp_path):
    keys = {"source": "double.onnx", "triton": {"max_batch_size": 32}}
    (tmp_path / "tritonpack.toml").write_text(tomlkit.dumps({"models": {"double": keys}}))
    result = tritonpack.tune(server.http_url, latency_budget_ms=0.001, time_limit=0.1, project_dir=tmp_path)
    assert "no batch above triton.max_batch_size = 32" in result.models[0].notes[-1]


def test_tuning_on_this_machine_writes_the_gain(project, cli, tmp_path):
    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    code = tmp_path / "sleepy/1/model.py"
    code.write_text(code.read_text().replace("0.05", "0.01"))
    flags = ["-m", "sleepy", "--latency-budget", "5000", "--max-instances", "2"]
    assert (
        cli("tune", *flags, "--write", "--dry-run").stdout
        == "Would tune sleepy on a Triton on this machine\n"
    )
    run = cli("tune", *flags, "--write", "--time-limit", "30")
    assert "[models.sleepy.triton]\ninstance_group = [{ count = 2 }]" in run.stdout
    assert load_project(tmp_path).models["sleepy"].triton == {"instance_group": [{"count": 2}]}
    assert "# made by hand" in (tmp_path / "tritonpack.toml").read_text()


def test_restoring_clears_the_override_and_brings_ensembles_back(client):
    overrides = Overrides(client, "double", 60)
    assert list(overrides.ensembles) == ["chain"]
    with overrides.restored(silent):
        overrides.load(TUNED.applied_to(overrides.original))
        assert Setting.of(client.config("double")) == TUNED
    assert client.config("double") == overrides.original
    assert client.is_model_ready("chain")
    client.load("double", 60)
    assert client.config("double") == overrides.original


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_during_a_load_puts_the_server_back(server, client, tmp_path, interrupt):
    original = client.config("words")

    def answer(request, body):
        if b'count\\": 2' in body:
            process.send_signal(interrupt)
        elif request.path.endswith("/unload"):
            process.send_signal(interrupt)  # a second one must not cut the restoring short
        return forward(server.http_port, request, body)

    with http_server(answer) as url:
        flags = ["-m", "words", "--latency-budget", "0.001", "--time-limit", "25"]
        command = [sys.executable, "-m", "tritonpack", "tune", url, *flags]
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        said = process.communicate()[1]
    assert process.returncode == 130, said
    assert "restoring" in said
    assert "Traceback" not in said
    assert client.config("words") == original


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((403, {}, b"no"), "access is forbidden"),
        (
            (503, {}, b"explicit model load / unload is not allowed if polling is enabled"),
            "control-mode=explicit",
        ),
    ],
)
def test_a_server_that_takes_no_override_is_left_alone(server, tmp_path, reply, said):
    changes = []

    def answer(request, body):
        if not request.path.endswith("load"):
            return forward(server.http_port, request, body)
        changes.append(request.path)
        return reply

    with http_server(answer) as url:
        error = refusal(tritonpack.tune, url, models=["double"], latency_budget_ms=50, project_dir=tmp_path)
    assert said in str(error)
    assert changes == ["/v2/repository/models/double/load"]


def test_a_failure_to_restore_names_what_changed(server):
    def answer(request, body):
        return (
            (403, {}, b"no") if request.path.endswith("/unload") else forward(server.http_port, request, body)
        )

    def change_and_restore(overrides):
        with overrides.restored(silent):
            overrides.require_control()

    with http_server(answer) as url, HttpClient(url, Connection()) as client:
        error = refusal(change_and_restore, Overrides(client, "double", 60))
    assert (error.exit_code, error.changed) == (4, ["chain", "double"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"models": ["chain"]}, "name its steps with -m: double"),
        ({"models": ["duoble"]}, 'did you mean "double"'),
        ({"shapes": {"x": [4]}}, "for one model"),
        ({"grpc": "127.0.0.1:1"}, "--protocol grpc"),
        ({"latency_budget_ms": 0}, "above 0"),
        ({"token": "secret"}, "no server is named"),
        ({"models": ["double"], "samples": "absent.npz", "dry_run": True}, "no such file"),
    ],
)
def test_mistakes(project, options, said):
    assert said in str(
        refusal(tritonpack.tune, **{"latency_budget_ms": 10, "project_dir": project, **options})
    )
