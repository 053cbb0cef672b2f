import os

import pytest

import tritonpack
from tests.llm.folders import QWEN, TINY, build, engine, hugging_face_model, write_json
from tests.support.building import refusal
from tritonpack.repository.check.run import check_fit_alone

MIB, GIB = 2**20, 2**30
CARD = "5.67GiB"


def footprint(path, **options):
    return tritonpack.inspect(path, **options).models[0].llm


def grow(path, size=5306 * MIB):
    os.truncate(path, size)  # sparse, so it takes no disk


@pytest.mark.parametrize(
    ("tokens", "activations", "left", "starts"), [(2048, 262, 0.03, False), (512, 91, 0.19, True)]
)
def test_the_published_case(tmp_path, tokens, activations, left, starts):
    grow(engine(tmp_path, QWEN, max_seq_len=tokens, max_num_tokens=tokens) / "rank0.engine")
    found = footprint(tmp_path, gpu_memory=CARD)
    assert (found.kv_cache_bytes_per_token, found.weights) == (56 * 1024, 5306 * MIB)
    assert round(found.fit.activations / MIB) == activations
    assert round(found.fit.room / GIB, 2) == left
    assert bool(found.fit.sequences) == starts


def test_a_config_is_enough(tmp_path, cli):
    write_json(tmp_path / "config.json", QWEN | {"quantization_config": {"quant_method": "awq", "bits": 4}})
    assert footprint(tmp_path).weights == pytest.approx(5306 * MIB, rel=0.005)
    shown = cli("inspect", "config.json", "--gpu-memory", CARD, "--max-seq-len", 2048).stdout
    for fact in ("kv_cache_bytes_per_token  57344", "210 MiB allowed", "0 of 2,048 tokens; one of"):
        assert fact in shown
    assert "with a unit" in cli("inspect", ".", "--gpu-memory", "24", code=2).stderr


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ({"n_layer": 6, "n_embd": 768, "n_head": 12, "n_inner": None}, 2 * 6 * 768 * 2),
        (TINY | {"head_dim": 128, "num_key_value_heads": 2}, 2 * 2 * 2 * 128 * 2),
        ({"text_config": QWEN}, 57344),
        (TINY | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}, 2 * 576 * 2),
    ],
)
def test_the_cache_of_each_kind_of_attention(tmp_path, model, expected):
    assert footprint(write_json(tmp_path / "config.json", model)).kv_cache_bytes_per_token == expected


@pytest.mark.parametrize(
    ("built", "share"),
    [
        ({"mapping": {"tp_size": 2, "pp_size": 2}}, 4),
        ({"mapping": {"tp_size": 7}}, 4),
        ({"quantization": {"kv_cache_quant_algo": "FP8"}}, 2),
    ],
)
def test_the_cache_of_one_gpu(tmp_path, built, share):
    assert footprint(engine(tmp_path, QWEN | built)).kv_cache_bytes_per_token == 57344 // share


@pytest.mark.parametrize("layout", ["llmapi", "engine"])
def test_check_names_the_length_that_fits(tmp_path, layout):
    weights = hugging_face_model(tmp_path / "qwen", QWEN)

    def errors_at(length):
        if layout == "llmapi":
            version = build(tmp_path, weights, max_seq_len=length)["chat"].version
            file = tmp_path / f"build/chat/{version}/weights/model.safetensors"
        else:
            source = engine(tmp_path / "engine", QWEN, max_seq_len=length, max_num_tokens=length)
            version = build(tmp_path, source, tokenizer="qwen")["chat_engine"].version
            file = tmp_path / f"build/chat_engine/{version}/engine/rank0.engine"
        grow(file)
        report = check_fit_alone(tmp_path / "build", int(5.67 * GIB))
        assert tritonpack.check(tmp_path / "build", gpu_memory=CARD).errors == report.errors
        grow(file, 1)
        return report.errors

    assert "1,472 tokens would fit" in errors_at(2048)[0].fix
    assert not errors_at(1472)
    assert errors_at(1472 + 32)


def test_check_takes_a_size_or_a_target(tmp_path, tiny, cli):
    build(tmp_path, tiny)
    with (tmp_path / "tritonpack.toml").open("a") as file:
        file.write('[targets.small]\nstore = "s"\ngpu_memory = "200MiB"\n[targets.other]\nstore = "s"\n')
    assert "no length fits" in cli("check", "build", "--gpu-memory", "small", code=1).stdout
    assert tritonpack.check(tmp_path / "build/chat", gpu_memory="1GiB").ok
    assert "has no gpu_memory" in str(
        refusal(tritonpack.check, ".", gpu_memory="other", project_dir=tmp_path)
    )


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("model: owner/name\ntriton_config: {}", "unchecked"),
        ("model: [", "error"),
        ("triton_config: {}", "error"),
    ],
)
def test_a_model_yaml_from_elsewhere(tmp_path, tiny, text, severity):
    build(tmp_path, tiny)
    (tmp_path / "build/chat/1/model.yaml").write_text(text)
    assert [one.severity for one in check_fit_alone(tmp_path / "build", GIB).findings] == [severity]


@pytest.mark.parametrize(
    "quantization",
    [
        {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": {"num_bits": 4}}}},
        {"quant_method": "bitsandbytes", "load_in_4bit": True, "load_in_8bit": False},
    ],
)
def test_methods_whose_name_has_no_size(tmp_path, quantization):
    write_json(tmp_path / "config.json", QWEN | {"quantization_config": quantization})
    assert footprint(tmp_path).weights == pytest.approx(5306 * MIB, rel=0.005)
