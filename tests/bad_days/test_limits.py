"""Files that are too large or too deep are refused, by a process that could not hold them."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tritonpack
from tests.bad_days.hardship import MIB, little_memory, run
from tests.store.repos import plain_model, write
from tritonpack.repository.manifest import ANSWERS

GIB = 2**30
MODEL = '[models.m]\nsource = "m.onnx"\nbackend = "onnxruntime"\n'


def sparse(path, size=4 * GIB):
    with Path(path).open("wb") as file:
        file.truncate(size)


def promise(path, shape, claimed_size=None):
    """An .npz that holds only the header of a huge array."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.filelist[0].file_size = claimed_size or len(header.getvalue())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "the limit is 4,194,304"),
        ("a = " + "[" * 100_000, "more than 32 deep"),
        ("a." * 1_000_000 + "a = 1", "more than 32 deep"),
        ("[" + '"a" . ' * 500_000 + "a]", "more than 32 deep"),
        (MODEL + "triton.a = " + "[" * 200 + "]" * 200, "more than 32 deep"),
        ("a = " + "9" * 100_000, "not valid TOML"),
    ],
    ids=["size", "lists", "dotted key", "header", "overrides", "digits"],
)
def test_the_project_file(tmp_path, text, said):
    write(tmp_path / "tritonpack.toml", text) if text else sparse("tritonpack.toml")
    assert said in run("status", "prod", under=little_memory, code=2)


def test_a_config(repo):
    plain_model(repo, "deep", extra="unknown " + "{ a " * 300_000)
    sparse(plain_model(repo, "large").parent / "config.pbtxt")
    said = run("check", repo, "--config-only", under=little_memory, code=1)
    assert 'no field "unknown"' in said
    assert "the limit is 4,194,304" in said


def test_samples_and_labels(source, tmp_path):
    promise("unpacks.npz", (4 * GIB,), claimed_size=16 * GIB)
    promise("header.npz", (GIB, 4))
    np.savez_compressed("many.npz", x=np.zeros((100_001, 1, 4), np.float32))
    with zipfile.ZipFile("bzip.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", bytes(MIB))
    write(tmp_path / "deep.json", "[" * 1_000_000)
    sparse("large.json")
    sparse("labels.txt")
    expected = {
        'samples = "unpacks.npz"': "keep them under 8 GiB",
        'samples = "header.npz"': "do not fit this machine's memory",
        'samples = "many.npz"': "the limit is 100,000",
        'samples = "bzip.npz"': "not packed as NumPy packs it",
        'samples = "deep.json"': "nested too deeply",
        'samples = "large.json"': "the limit is 268,435,456",
        'labels.y = "labels.txt"': "the limit is 16,777,216",
    }
    tables = [f"{MODEL.replace('.m]', f'.m{number}]')}{key}\n" for number, key in enumerate(expected)]
    write(tmp_path / "tritonpack.toml", "".join(tables))
    said = run("build", under=little_memory, code=2)
    assert [problem for problem in expected.values() if problem not in said] == []


@pytest.mark.parametrize(("name", "said"), [("packed", "damaged"), ("large", "the limit is")])
def test_reference_answers(source, repo, name, said):
    tritonpack.build(source, repo, backend="onnxruntime")
    with zipfile.ZipFile(repo / "m/1" / ANSWERS, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("index.json", bytes(MIB))
        archive.filelist[0].file_size = 3 * GIB
    if name == "large":
        sparse(repo / "m/1" / ANSWERS)
    assert said in run("smoke", "http://127.0.0.1:1", "--repo", repo, under=little_memory, code=1)


def test_a_manifest_and_a_stores_record(source, repo, folder):
    tritonpack.build(source, repo, backend="onnxruntime")
    tritonpack.publish(repo, folder)
    sparse(repo / "m/1/tritonpack.json")
    assert "the limit is" in run("check", repo, under=little_memory, code=0)
    sparse(folder.parent / ".tritonpack/models/head.json")
    assert "the limit is" in run("status", folder, under=little_memory, code=1)
