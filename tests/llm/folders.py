"""Small language models, and server files in the form of NVIDIA's."""

import json
import shutil
from pathlib import Path

import numpy as np
import tomlkit
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import tritonpack

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
STAND_INS = Path(__file__).with_name("stand_ins")
WORDS = ["?", "five", "six", "seven", "eight", ","]
TINY = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "max_position_embeddings": 1024}
QWEN = {
    "num_hidden_layers": 28,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "max_position_embeddings": 32768,
    "vocab_size": 152064,
    "tie_word_embeddings": False,
}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path.parent


def hugging_face_model(folder, config=TINY, values=8):
    write_json(folder / "config.json", config)
    save_file({"weight": np.ones(values, np.float16)}, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def engine(folder, model=TINY, **build):
    build = {"max_batch_size": 8, "max_seq_len": 512, "max_num_tokens": 512, "kv_cache_type": "PAGED"} | build
    write_json(
        folder / "config.json", {"version": "1.2.1", "pretrained_config": model, "build_config": build}
    )
    return write_json(folder / "rank0.engine", [1, 2, 3, 4])


def build(folder, source, dry_run=False, model=None, **llm):
    """Builds the model "chat" into `folder/build`. The results are by name."""
    table = {"source": str(source), "backend": "tensorrt-llm", **(model or {})}
    table["llm"] = {"server_files": "all_models"} | llm
    if not (folder / "all_models").exists():
        server_files(folder / "all_models")
    (folder / "tritonpack.toml").write_text(tomlkit.dumps({"models": {"chat": table}}))
    return {one.name: one for one in tritonpack.build(project_dir=folder, dry_run=dry_run).models}


def _tensors(side, *entries):
    lines = []
    for entry in entries:
        name, kind, dim, *optional = entry.split()
        more = " optional: true" if optional else ""
        lines.append(f'{side} {{ name: "{name}" data_type: {kind} dims: [{dim}]{more} }}\n')
    return "".join(lines)


def _parameters(**holes):
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "${{{hole}}}" }} }}\n'
        for key, hole in holes.items()
    )


def _step(model, inputs, outputs):
    maps = [("input_map", pair) for pair in inputs.items()] + [
        ("output_map", pair) for pair in outputs.items()
    ]
    text = " ".join(f'{side} {{ key: "{key}" value: "{value}" }}' for side, (key, value) in maps)
    return f'step {{ model_name: "{model}" model_version: -1 {text} }}\n'


_BATCH = "# ${a_hole_in_a_comment}\nmax_batch_size: ${triton_max_batch_size}\n"
_PYTHON = 'backend: "python"\n'
_TEMPLATES = {
    "llmapi/tensorrt_llm": _PYTHON
    + _tensors(
        "input",
        "text_input TYPE_STRING -1",
        "streaming TYPE_BOOL 1 optional",
        "sampling_param_max_tokens TYPE_INT32 1 optional",
        "sampling_param_exclude_input_from_output TYPE_BOOL 1 optional",
    )
    + _tensors("output", "text_output TYPE_STRING -1", "finish_reason TYPE_STRING -1"),
    "inflight_batcher_llm/preprocessing": _PYTHON
    + _BATCH
    + _tensors("input", "QUERY TYPE_STRING 1", "REQUEST_OUTPUT_LEN TYPE_INT32 1")
    + _tensors("output", "INPUT_ID TYPE_INT32 -1", "PIXEL_VALUES TYPE_FP16 -1")
    + _parameters(tokenizer_dir="tokenizer_dir", gpt_model_path="engine_dir"),
    "inflight_batcher_llm/tensorrt_llm": 'backend: "${triton_backend}"\n'
    + _BATCH
    + "model_transaction_policy { decoupled: ${decoupled_mode} }\n"
    + _tensors("input", "input_ids TYPE_INT32 -1", "request_output_len TYPE_INT32 1")
    + _tensors("input", "streaming TYPE_BOOL 1 optional")
    + _tensors("output", "output_ids TYPE_INT32 -1", "context_logits ${logits_datatype} -1")
    + _parameters(
        gpt_model_type="batching_strategy",
        gpt_model_path="engine_dir",
        kv_cache_free_gpu_mem_fraction="kv_cache_free_gpu_mem_fraction",
        enable_kv_cache_reuse="enable_kv_cache_reuse",
    ),
    "inflight_batcher_llm/postprocessing": _PYTHON
    + _BATCH
    + _tensors("input", "TOKENS_BATCH TYPE_INT32 -1")
    + _tensors("output", "OUTPUT TYPE_STRING -1")
    + _parameters(tokenizer_dir="tokenizer_dir"),
    "inflight_batcher_llm/ensemble": 'platform: "ensemble"\n'
    + _BATCH
    + _tensors("input", "text_input TYPE_STRING 1", "max_tokens TYPE_INT32 1", "stream TYPE_BOOL 1 optional")
    + _tensors("output", "text_output TYPE_STRING -1")
    + "ensemble_scheduling {\n"
    + _step("preprocessing", {"QUERY": "text_input", "REQUEST_OUTPUT_LEN": "max_tokens"}, {"INPUT_ID": "ids"})
    + _step(
        "tensorrt_llm",
        {"input_ids": "ids", "request_output_len": "max_tokens", "streaming": "stream"},
        {"output_ids": "answer"},
    )
    + _step("postprocessing", {"TOKENS_BATCH": "answer"}, {"OUTPUT": "text_output"})
    + "}\n",
}


def server_files(root):
    for name, config in _TEMPLATES.items():
        version = root / name / "1"
        version.mkdir(parents=True)
        if not name.endswith("ensemble"):
            config += "instance_group { kind: KIND_CPU }\n"
            shutil.copy(
                STAND_INS / ("llmapi.py" if "llmapi" in name else "pipeline.py"), version / "model.py"
            )
            shutil.copy(STAND_INS / "helpers.py", version)
        (root / name / "config.pbtxt").write_text(config)
    return root
