"""Stands in for the three models behind NVIDIA's ensemble. The "engine" file holds the answer's token ids."""

import json
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb
from helpers import read_tokenizer, scalar


def response(name, array):
    return pb.InferenceResponse([pb.Tensor(name, array)])


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        parameters = {key: value["string_value"] for key, value in config["parameters"].items()}
        if "gpt_model_type" in parameters:
            self.answer = json.loads(Path(parameters["gpt_model_path"], "rank0.engine").read_text())
        else:
            self.tokenizer = read_tokenizer(parameters["tokenizer_dir"])
        self.step = getattr(self, config["input"][0]["name"].lower())

    def execute(self, requests):
        responses = [self.step(request) for request in requests]
        return responses if responses[0] else None

    def query(self, request):
        ids = self.tokenizer.encode(scalar(request, "QUERY").decode()).ids
        return response("INPUT_ID", np.array([ids], np.int32))

    def input_ids(self, request):
        ids, sender = self.answer[: scalar(request, "request_output_len")], request.get_response_sender()
        for piece in [[one] for one in ids] if scalar(request, "streaming") else [ids]:
            sender.send(response("output_ids", np.array([piece], np.int32)))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def tokens_batch(self, request):
        ids = pb.get_input_tensor_by_name(request, "TOKENS_BATCH").as_numpy()[0].tolist()
        return response("OUTPUT", np.array([[self.tokenizer.decode(ids).encode()]], object))
