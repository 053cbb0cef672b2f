"""Stands in for NVIDIA's llmapi model: finds its files the same way, and streams a fixed text by tokens."""

import os
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb
import yaml
from helpers import read_tokenizer, scalar
from safetensors import safe_open

ANSWER = " five, six, seven, eight, nine, ten, eleven, twelve, thirteen, fourteen"


def arguments():
    return yaml.safe_load(
        Path(pb.get_model_dir(), os.environ.get("LLM_CONFIG_PATH", "model.yaml")).read_text()
    )


class TritonPythonModel:
    @classmethod
    def auto_complete_config(cls, config):
        config.set_model_transaction_policy({"decoupled": arguments()["triton_config"]["decoupled"]})
        return config

    def initialize(self, args):
        self.arguments = arguments()
        folder = Path(self.arguments["model"])
        assert folder.is_absolute()
        assert os.environ["HF_HUB_OFFLINE"] == "1"
        with safe_open(folder / "model.safetensors", "numpy") as weights:
            assert weights.keys()
        self.tokenizer = read_tokenizer(folder)

    def execute(self, requests):
        for request in requests:
            prompt, sender = scalar(request, "text_input").decode(), request.get_response_sender()
            ids = self.tokenizer.encode(self.arguments.get("answer", ANSWER)).ids
            ids = ids[: scalar(request, "sampling_param_max_tokens")]
            echo = "" if scalar(request, "sampling_param_exclude_input_from_output") else prompt
            for end in range(1 if scalar(request, "streaming") else len(ids), len(ids) + 1):
                text = prompt if self.arguments.get("parrot") else echo + self.tokenizer.decode(ids[:end])
                output = pb.Tensor("text_output", np.array([text.encode()], object))
                last = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL if end == len(ids) else 0
                sender.send(pb.InferenceResponse([output]), flags=last)
