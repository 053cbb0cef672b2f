"""What both backends share: each dynamic batch is joined, run once, and split again."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from tritonpack.model.arrays import Array, Arrays
from tritonpack.server.backends.tensors import from_triton, to_triton


class BatchedModel(ABC):
    """Triton calls `initialize` once and `execute` for each batch."""

    @abstractmethod
    def load(self, folder: Path, args: dict[str, str]) -> None: ...

    @abstractmethod
    def run(self, inputs: dict[str, list[Array]]) -> Arrays:
        """The outputs for inputs that come in one piece per request, to be joined along axis 0."""

    def initialize(self, args: dict[str, str]) -> None:
        self.config = json.loads(args["model_config"])
        self._bfloat16 = {one["name"] for one in self.config["input"] if one["data_type"] == "TYPE_BF16"}
        self.load(Path(triton.get_model_dir()), args)

    def execute(self, requests: list[Any]) -> list[Any]:
        try:
            return self._answer(requests)
        except Exception as error:
            if len(requests) > 1:  # one bad request must not fail the others
                return [response for request in requests for response in self.execute([request])]
            return [triton.InferenceResponse(error=triton.TritonError(getattr(error, "problem", str(error))))]

    def _answer(self, requests: list[Any]) -> list[Any]:
        pieces: dict[str, list[Array]] = {}
        for request in requests:
            for tensor in request.inputs():
                name = tensor.name()
                pieces.setdefault(name, []).append(from_triton(tensor, name in self._bfloat16))
        outputs = self.run(pieces)
        if len(requests) == 1:
            return [_response(requests[0], {name: np.atleast_1d(array) for name, array in outputs.items()})]
        ends = np.cumsum([len(piece) for piece in next(iter(pieces.values()))]).tolist()
        if any(len(outputs[output["name"]]) != ends[-1] for output in self.config["output"]):
            raise ValueError("an output does not have one row per batch item")
        return [
            _response(request, {name: array[start:end] for name, array in outputs.items() if array.ndim})
            for request, start, end in zip(requests, [0, *ends], ends, strict=False)
        ]


def _response(request: Any, outputs: Arrays) -> Any:
    tensors = [to_triton(name, outputs[name]) for name in request.requested_output_names()]
    return triton.InferenceResponse(output_tensors=tensors)
