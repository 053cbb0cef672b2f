"""The layout of a repository."""

import os

import pytest

from tests.check.repositories import entry
from tritonpack import TritonpackError


def test_version_folders_that_triton_misreads(repo):
    repo.python(version=4)
    for name in ("01", "3.tmp", "v2"):
        repo.python(version=name)
    repo.finds(
        ("warning", 'ignores the folder "01"', 'rename it "1"'),
        ("warning", 'takes "3.tmp" for version 3'),
        ("warning", 'ignores the folder "v2"'),
    )
    repo.python(version="5-staging")
    assert ['takes "5-staging" for version 5' in error.problem for error in repo.check().errors] == [True]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("specific { versions: [1, 2] }", ("warning", "version 2, which has no folder")),
        ("specific { versions: 2 }", ("error", "name one of: 1")),
        ("latest {}", ("error", "serves no version")),
    ],
)
def test_policies(repo, policy, expected):
    repo.python(f"version_policy {{ {policy} }}")
    repo.finds(expected)


def test_an_empty_policy_serves_every_version(repo):
    repo.python('backend: "python" version_policy {}', version=2)
    repo.write("m/1/notes.txt")
    repo.finds("version 1 has no model.py")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"m/config.pbtxt": 'backend: "python"'}, "there is no version folder"),
        ({"m/config.pbtxt": 'backend: "onnxruntime"', "m/1/net.onnx": ""}, "the folder has net.onnx"),
        ({"m/config.pbtxt": 'platform: "tensorflow_graphdef"', "m/1/x": ""}, "has no model.graphdef"),
        ({"m/config.pbtxt": 'backend: "openvino"', "m/1/x": ""}, "has no model.xml"),
        ({"m/config.pbtxt": 'backend: "python" default_model_filename: "../x"', "m/1/x": ""}, "outside"),
        ({"m/1/model.pt": "version https://git-lfs.github.com/spec/v1"}, "Git LFS pointer"),
        ({"m/1/weights.bin": ""}, "which backend"),
        ({"m/1/model.plan/x": ""}, "not a file"),
        ({"m/config.pbtxt/x": ""}, "not a file"),
        ({"m/1/model.pt": "PK", f"m/{2**63}/x": ""}, "too large"),
        ({"_meta/notes.txt": ""}, "takes this folder for a model"),
        ({"model.onnx": ""}, "there is no model"),
    ],
)
def test_faults_of_layout(repo, files, words):
    for name, content in files.items():
        repo.write(name, content)
    repo.finds(("error", words))


@pytest.mark.parametrize(
    "files",
    [
        {"m/1/model.pt": "PK\x03\x04", "README.md": ""},
        {"m/1/model.savedmodel/saved_model.pb": "x"},
        {"m/config.pbtxt": 'backend: "pytorch"', "m/1/model.py": "x"},
        {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": "{}"},
        {"m.identity/1/.keep": ""},
        {"7/1/model.pt": "x"},
    ],
)
def test_layouts_that_load(repo, files):
    for name, content in files.items():
        repo.write(name, content)
    repo.finds()


def test_private_folders_stop_triton_but_are_not_published(repo):
    repo.python()
    repo.write(".git/HEAD")
    repo.write("m/.ipynb_checkpoints/x")
    repo.finds(".git", "which backend")
    repo.finds(skip_private=True)


def test_a_private_file_that_the_config_needs(repo):
    repo.python(entry("output", "y", [1], 'label_filename: ".labels"'))
    repo.write("m/.labels", "cat")
    repo.finds()
    repo.finds("never published", skip_private=True)


def test_a_config_in_the_wrong_place(repo):
    repo.write("m/1/model.pt", "x")
    repo.write("m/1/config.pbtxt")
    repo.finds(("warning", "does not read this file"))
    repo.finds(("error", "there is no config"), strict=True)


def test_named_configs_are_checked_too(repo):
    repo.python()
    repo.write("m/configs/large.pbtxt", "\nmax_batch_size: -1")
    repo.finds(("warning", "--model-config-name=large", "large.pbtxt:2"))


def test_config_only_opens_no_other_file(repo):
    repo.write("m/config.pbtxt", 'name: "other"' + entry("output", "y", [1], 'label_filename: "absent"'))
    repo.finds(config_only=True)


def test_a_model_folder_by_any_path(repo, monkeypatch):
    repo.python('name: "m"')
    monkeypatch.chdir(repo.path / "m")
    repo.path = type(repo.path)()
    for path in (".", "../m", "config.pbtxt", ".."):
        report = repo.check(path)
        assert (report.models, report.findings) == (("m",), ())


def test_odd_names_and_broken_links_give_findings(repo):
    repo.python(name=os.fsdecode(b"caf\xe9"))
    repo.python(entry("output", "y", [1], f'label_filename: "{"x" * 300}"'), name="long")
    repo.write("link/1/model.pt", "x")
    (repo.path / "link/config.pbtxt").symlink_to("nowhere")
    repo.finds("use only letters", "a link to nothing", "error: long")
    assert "caf" in repo.check().model_dump_json()


def test_a_path_that_is_no_folder(repo):
    with pytest.raises(TritonpackError, match="no such folder"):
        repo.check("absent")


def test_python_that_is_too_new_for_the_server(repo):
    repo.python()
    (code,) = repo.path.glob("*/1/model.py")
    code.write_text(f"try: pass\nexcept KeyError, ValueError: pass\n{code.read_text()}")
    repo.finds(("warning", "not Python that can be parsed", "unless the server's Python is newer"))
