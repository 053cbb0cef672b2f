"""A full disk, a folder that may not be written or read, and output that goes nowhere."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import tritonpack
from tests.bad_days.hardship import MIB, bound_by_permissions, disk_of, leftovers, release, run
from tests.store.repos import built_model
from tests.support.building import tree
from tests.support.gateway import http_server
from tests.support.models import write_convnet

FLAGS = ("--backend", "onnxruntime", "-o", "repo")


def test_a_build_on_a_full_disk_keeps_the_earlier_model(source, repo, tmp_path):
    tritonpack.build(source, repo, backend="onnxruntime")
    before = tree(repo)
    write_convnet(source)
    said = run("build", source, *FLAGS, under=disk_of(MIB), code=1)
    assert "free some space" in said
    assert f"in:  {tmp_path}" in said
    assert (tree(repo), leftovers(tmp_path)) == (before, [])
    assert tritonpack.build(source, repo, backend="onnxruntime").models[0].version == 2


def test_a_download_that_fills_the_disk_is_removed(tmp_path):
    with http_server(lambda *_: (200, {}, bytes(2 * MIB))) as url:
        said = run("build", f"{url}/m.onnx", "--sha256", "0" * 64, *FLAGS, under=disk_of(MIB), code=1)
    assert f"in:  {tmp_path}/cache" in said
    assert leftovers(tmp_path) == []


@pytest.mark.parametrize("size", [2 * MIB, 9 * MIB])
def test_a_publish_to_a_full_folder_changes_nothing_and_can_be_repeated(repo, folder, tmp_path, size):
    release(repo, folder, 2)
    before = tree(folder)
    built_model(repo, factor=3, files={"weights": os.urandom(size)})
    assert f"in:  {folder}" in run("publish", repo, folder, under=disk_of(MIB), code=1)
    assert before.items() <= tree(folder).items()
    assert leftovers(tmp_path) == []
    tritonpack.publish(repo, folder)
    assert [(model.condition, model.versions) for model in tritonpack.status(folder).models] == [("ok", (2,))]


def test_a_pull_to_a_full_disk_keeps_what_was_there(repo, folder, tmp_path):
    release(repo, folder, 2)
    tritonpack.pull(folder, tmp_path / "pulled")
    before = tree(tmp_path / "pulled")
    release(repo, folder, 3, files={"weights": os.urandom(2 * MIB)})
    assert "free some space" in run("pull", folder, "pulled", "--replace", under=disk_of(MIB), code=1)
    assert tree(tmp_path / "pulled") == before
    assert os.listdir(tmp_path / "pulled") == ["m"]  # noqa: PTH208


@pytest.fixture
def forbid(tmp_path):
    """Sets a folder's mode for the length of the test."""
    folders = []

    def set_mode(folder, mode):
        folders.append(folder)
        folder.chmod(mode)
        if subprocess.run(["test", "-w", folder], preexec_fn=bound_by_permissions).returncode == 0:
            pytest.skip("this user cannot be bound by permissions")

    yield set_mode
    for folder in folders:
        folder.chmod(0o755)


@pytest.mark.parametrize(
    ("place", "command"),
    [
        ("cache", ("build", "m.onnx", "--name", "other", *FLAGS)),
        ("repo", ("build", "m.onnx", "--name", "other", *FLAGS)),
        ("repo", ("init", "m.onnx", "-C", "repo")),
        ("served/.tritonpack/models", ("rollback", "served/models")),
        ("tmp", ("pull", "served/models", "tmp")),
    ],
)
def test_a_read_only_folder_is_named(source, repo, folder, tmp_path, forbid, place, command):
    release(repo, folder, 2, 3)
    before = tree(repo), tree(folder)
    Path(place).mkdir(exist_ok=True)
    forbid(tmp_path / place, 0o555)
    said = run(*command, under=bound_by_permissions, code=1)
    assert "correct its permissions" in said
    assert f"{place}/" in said
    assert (tree(repo), tree(folder), leftovers(tmp_path)) == (*before, [])


def test_a_folder_that_cannot_be_read_does_not_pass_for_an_empty_one(repo, folder, forbid):
    release(repo, folder, 2)
    forbid(folder / "m", 0o111)
    assert "Permission denied" in run("status", folder, under=bound_by_permissions, code=1)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_output_that_cannot_be_written_neither_stops_a_change_nor_denies_it(repo, folder):
    built_model(repo, files={"weights": bytes(9 * MIB)})
    with Path("/dev/full").open("w") as full:
        run("publish", repo, folder, stdout=full, stderr=full, code=0)
        assert "could not be written" in run("status", folder, "--json", stdout=full, code=1)
    assert tritonpack.status(folder).models[0].condition == "ok"


def test_a_reader_that_left_is_no_failure(repo, folder):
    built_model(repo)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe:
        assert run("publish", repo, folder, stdout=pipe, code=0) == ""


def test_a_console_that_cannot_show_a_name(repo, tmp_path, monkeypatch):
    built_model(repo)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert r"mod\xe8les" in run("publish", repo, tmp_path / "modèles", code=0)
    assert json.loads(run("status", tmp_path / "modèles", "--json", code=0))["store"].endswith("modèles")


@pytest.mark.parametrize(
    ("place", "command"),
    [
        ("repo/m", ("publish", "repo", "served/models")),
        ("repo/m", ("check", "repo")),
        ("elsewhere", ("publish", "repo", "served/models")),
        ("served", ("status", "served/models")),
    ],
)
def test_what_cannot_be_looked_at_does_not_pass_for_absent(repo, folder, tmp_path, forbid, place, command):
    release(repo, folder, 2)
    built_model(tmp_path / "elsewhere", name="linked")
    (repo / "linked").symlink_to(tmp_path / "elsewhere" / "linked")
    before = tree(folder)
    forbid(tmp_path / place, 0o444)
    assert "Permission denied" in run(*command, under=bound_by_permissions, code=1)
    (tmp_path / place).chmod(0o755)
    assert tree(folder) == before
