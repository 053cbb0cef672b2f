import json
import os
import shlex
import shutil
import sys

import huggingface_hub.constants
import psutil
import pytest
import yaml

import tritonpack
from tests.llm.folders import (
    SMOLLM,
    STAND_INS,
    TINY,
    build,
    engine,
    hugging_face_model,
    server_files,
    write_json,
)
from tests.support.building import refusal
from tritonpack.repository import digests
from tritonpack.repository.layout import ModelFolder


def parameters(folder):
    return {key: value.string_value for key, value in ModelFolder(folder).config.parameters.items()}


def test_one_set_of_keys_makes_model_yaml_and_the_serve_line(tmp_path, tiny):
    keys = {"max_seq_len": 256, "max_batch_size": 4, "tensor_parallel_size": 2, "kv_cache_fraction": 0.8}
    keys["options"] = {"note": "a: b\n#'", "kv_cache_config": {"enable_block_reuse": False}}
    (tiny / "consolidated.safetensors").write_text("the same weights again")
    (serve,) = build(tmp_path, tiny, dry_run=True, **keys)["chat"].commands
    assert serve.endswith(
        "--backend pytorch --max_seq_len 256 --max_num_tokens 256 --max_batch_size 4 --tp_size 2 --pp_size 1 "
        "--kv_cache_free_gpu_memory_fraction 0.8"
    )
    manifest = build(tmp_path, tiny, **keys)["chat"].manifest
    assert yaml.safe_load((tmp_path / "build/chat/1/model.yaml").read_text()) == {
        "model": "@version/weights",
        "backend": "pytorch",
        "max_seq_len": 256,
        "max_num_tokens": 256,
        "max_batch_size": 4,
        "tensor_parallel_size": 2,
        "pipeline_parallel_size": 1,
        "kv_cache_config": {"free_gpu_memory_fraction": 0.8, "enable_block_reuse": False},
        "triton_config": {"max_batch_size": 0, "decoupled": True},
        "note": "a: b\n#'",
    }
    weights = {f"weights/{name}" for name in ("config.json", "model.safetensors", "tokenizer.json")}
    assert set(manifest.files) == {"model.py", "nvidia_model.py", "helpers.py", "model.yaml", *weights}
    assert str(tmp_path) not in manifest.model_dump_json()
    assert not tritonpack.check(tmp_path / "build").findings


def test_only_a_change_builds_again(tmp_path, tiny):
    assert build(tmp_path, tiny)["chat"].outcome == "built"
    assert build(tmp_path, shutil.copytree(tiny, tmp_path / "moved"))["chat"].outcome == "unchanged"
    assert build(tmp_path, hugging_face_model(tiny, values=9))["chat"].version == 2
    assert build(tmp_path, tiny, max_seq_len=64)["chat"].version == 3


def test_a_large_file_is_hashed_again_only_after_a_write(tmp_path, monkeypatch):
    (path := tmp_path / "large").write_bytes(bytes(2**24))
    first, before = digests.remembered_digest(path), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(digests, "digest_file", None)
        assert digests.remembered_digest(path) == first
    path.write_bytes(b"1" * 2**24)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.remembered_digest(path) != first


def test_a_dry_run_and_inspect_download_no_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    commands = build(tmp_path, f"hf://{SMOLLM}", dry_run=True, quantization="fp8")["chat_engine"].commands
    assert [command.split()[0] for command in commands] == ["hf", "python3", "trtllm-build", "trtllm-serve"]
    footprint = tritonpack.inspect(f"hf://{SMOLLM}").models[0].llm
    assert footprint.weights == pytest.approx(269_060_552, rel=0.01)
    assert [path.name for path in (tmp_path / "hub").glob("*/snapshots/*/*")] == ["config.json"]
    assert not (tmp_path / "build").exists()


def test_an_engine_fills_the_templates(tmp_path, tiny):
    source = engine(tmp_path / "engine", TINY | {"logits_dtype": "float16"})
    model = {"version": 7, "triton": {"parameters": {"max_beam_width": "1"}}}
    built = build(tmp_path, source, model=model, tokenizer="tiny", kv_cache_fraction=0.5)
    assert {name: (one.version, one.max_batch_size) for name, one in built.items()} == {
        "chat": (7, 8),
        "chat_engine": (1, 8),
        "chat_preprocessing": (1, 8),
        "chat_postprocessing": (1, 8),
    }
    assert parameters(tmp_path / "build/chat_engine") == {
        "gpt_model_type": "inflight_fused_batching",
        "gpt_model_path": "@version/engine",
        "kv_cache_free_gpu_mem_fraction": "0.5",
        "enable_kv_cache_reuse": "",
        "max_beam_width": "1",
    }
    assert "TYPE_FP16" in (tmp_path / "build/chat_engine/config.pbtxt").read_text()


def test_nvidias_own_templates_are_left_with_no_hole(tmp_path, tiny, corpus):
    from tritonpack.model.language_model import read_language_model
    from tritonpack.repository.config import format_config
    from tritonpack.repository.llm.layouts import template_values
    from tritonpack.repository.llm.server_files import Template

    model = read_language_model(engine(tmp_path / "engine"))
    folders = sorted(corpus.glob("real-configs/triton-inference-server__tensorrtllm_backend__[123]"))
    configs = [Template(one).fill(template_values(model.limits(), model.engine, True)) for one in folders]
    assert [config.name for config in configs] == ["ensemble", "tensorrt_llm", "preprocessing"]
    assert not any(b"${" in format_config(config) for config in configs)


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """Returns the command lines that the tools have been given."""
    folder, log = tmp_path / "my tools", tmp_path / "tools.log"
    (folder / "tensorrt_llm-1.2.1.dist-info").mkdir(parents=True)
    (folder / "tensorrt_llm-1.2.1.dist-info/METADATA").write_text("Name: tensorrt_llm\nVersion: 1.2.1\n")
    (folder / "python3").symlink_to(sys.executable)
    (folder / "trtllm-build").write_text(f"#!{sys.executable}\n{(STAND_INS / 'tool.py').read_text()}")
    (folder / "trtllm-build").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    for name, value in {
        "PYTHONPATH": folder,
        "TOOL_LOG": log,
        "TRITONPACK_CACHE": tmp_path / "cache",
    }.items():
        monkeypatch.setenv(name, str(value))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


QUANTIZED = {
    "quantization": "int4_awq",
    "calibration_size": 32,
    "quantize_script": str(STAND_INS / "tool.py"),
}


def test_the_tools_run_as_the_dry_run_says_and_each_only_once(tmp_path, tools):
    source = hugging_face_model(tmp_path / "a model; $(x)")
    printed = [shlex.split(one) for one in build(tmp_path, source, True, **QUANTIZED)["chat_engine"].commands]
    build(tmp_path, source, **QUANTIZED)
    assert [call[1:] for call in tools()] == [printed[0][2:], printed[1][1:]]
    assert "--qformat int4_awq --calib_size 32" in shlex.join(printed[0])
    for command in printed[1:]:
        assert "--max_seq_len 1024 --max_num_tokens 1024 --max_batch_size 64" in shlex.join(command)

    shutil.rmtree(tmp_path / "build")
    build(tmp_path, source, **QUANTIZED)
    assert len(tools()) == 2
    build(tmp_path, source, max_seq_len=128, **QUANTIZED)
    assert [call[1] for call in tools()[2:]] == ["--checkpoint_dir"]
    assert tritonpack.inspect(tmp_path / "build/chat_engine").models[0].llm.limits.max_seq_len == 128


def test_a_failed_tool_is_quoted_and_not_cached(tmp_path, tiny, tools, monkeypatch):
    monkeypatch.setenv("TOOL_FAILS", "1")
    assert "CUDA out of memory" in str(refusal(build, tmp_path, tiny, **QUANTIZED))
    assert not (tmp_path / "build").exists()
    monkeypatch.delenv("TOOL_FAILS")
    build(tmp_path, tiny, **QUANTIZED)
    assert [call[1] for call in tools()] == ["--model_dir", "--checkpoint_dir", "--checkpoint_dir"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"max_seq_length": 1}, 'did you mean "max_seq_len"'),
        ({"max_seq_len": 2048}, "the model has 1024 positions"),
        ({"tensor_parallel_size": 3}, "4 attention heads cannot be split 3 ways"),
        ({"pipeline_parallel_size": 3}, "only 2 layers"),
        ({"kv_cache_fraction": 90}, "less than 1"),
        ({"kv_cache_dtype": "int8"}, "only an engine"),
        ({"calibration_size": 8}, "only with `quantization`"),
        ({"options": {"kv_cache_config": {"free_gpu_memory_fraction": 0.5}}}, "sets this argument itself"),
        ({"server_files": "nowhere"}, "out of the Triton image"),
        ({"tokenizer": "https://user:secret@127.0.0.1/t?signature=secret"}, "neither a folder nor"),
        ({"quantization": "fp8"}, "trtllm-build is not on PATH"),
        ({"model": {"max_batch_size": 4}, "max_batch_size": 8}, "set once"),
        ({"model": {"dims": {"n": 1}}}, "not for a language model"),
    ],
)
def test_mistaken_keys(tmp_path, tiny, keys, message):
    error = str(refusal(build, tmp_path, tiny, **keys))
    assert message in error
    assert "secret" not in error


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tiny/model.safetensors", "version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        ("tiny/model.safetensors", "\x10\0\0\0\0\0\0\0{", "cut short"),
        ("tiny/model.safetensors", None, "no .safetensors file"),
        (
            "tiny/model.safetensors.index.json",
            '{"weight_map": {"w": "2.safetensors"}}',
            "2.safetensors: missing",
        ),
        ("tiny/tokenizer.json", None, "no tokenizer"),
        ("tiny/config.json", "[]", "does not describe"),
        ("tiny/config.json", '{"hidden_size": 8}', "num_hidden_layers: field required"),
        (
            "all_models/llmapi/tensorrt_llm/1/model.py",
            "class TritonPythonModel: ...",
            "lacks LLM_CONFIG_PATH",
        ),
        ("all_models/llmapi/tensorrt_llm/config.pbtxt", "max_batch_size: ${novel}", "does not know: novel"),
    ],
)
def test_faulty_files(tmp_path, tiny, file, content, message):
    server_files(tmp_path / "all_models")
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    assert message in str(refusal(build, tmp_path, tiny))


def test_faulty_engines(tmp_path, tiny):
    def problem(source, **keys):
        return str(refusal(build, tmp_path, source, **keys))

    folder = tmp_path / "engine"
    both = problem(engine(folder), max_seq_len=1024)
    assert "holds no tokenizer" in both
    assert "it is 1024, but the engine has 512" in both
    assert "no paged KV cache" in problem(engine(folder, kv_cache_type="CONTINUOUS"), tokenizer="tiny")
    two_ranks = engine(folder, TINY | {"mapping": {"tp_size": 2}})
    assert "rank1.engine: missing" in problem(two_ranks, tokenizer="tiny")


def test_a_forgotten_backend_is_named(tmp_path):
    source = write_json(tmp_path / "model/config.json", TINY)
    assert "tensorrt-llm" in refusal(tritonpack.build, source, tmp_path / "repo").fix


def test_a_build_that_is_terminated_ends_its_tool(tmp_path, tiny, tools, cli):
    (script := tmp_path / "slow.py").write_text(
        "import os, pathlib, time\n"
        "pathlib.Path('pid').write_text(str(os.getpid()))\n"
        "time.sleep(0.5)\nos.kill(os.getppid(), 15)\ntime.sleep(30)\n"
    )
    build(tmp_path, tiny, True, quantization="fp8", quantize_script=str(script))
    cli("build", code=130)
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
