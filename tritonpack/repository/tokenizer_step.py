"""A Triton Python model that turns text into the inputs of an encoder.

tritonpack copies this file into the model's folder, so it needs only NumPy and `tokenizers`.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers


class TextEncoder:
    """Reads `tokenizer.json`, which also truncates, and `step.json` from a folder."""

    def __init__(self, folder: Path) -> None:
        self._step = json.loads((folder / "step.json").read_text(encoding="utf-8"))
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0

    def encode(self, texts: Any) -> dict[str, Any]:
        """Pads to the first of a few lengths that fits, so that Triton can batch the requests that follow."""
        encodings = self._tokenizer.encode_batch([text.decode() for text in texts.ravel()])
        longest = max(len(encoding.ids) for encoding in encodings)
        length = next(length for length in self._step["lengths"] if length >= longest)
        arrays = {}
        for name, output in self._step["outputs"].items():
            arrays[name] = np.full((len(encodings), length), output["padding"], output["dtype"])
            for row, encoding in zip(arrays[name], encodings, strict=True):
                values = getattr(encoding, output["field"])
                start = length - len(values) if self._step["pad_left"] else 0
                row[start : start + len(values)] = values
        return arrays


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._encoder = TextEncoder(Path(__file__).parent)

    def execute(self, requests: list[Any]) -> list[Any]:
        import triton_python_backend_utils as triton

        responses = []
        for request in requests:
            try:
                arrays = self._encoder.encode(request.inputs()[0].as_numpy())
                responses.append(triton.InferenceResponse([triton.Tensor(*item) for item in arrays.items()]))
            except UnicodeDecodeError as error:
                reason = triton.TritonError(f"the text is not UTF-8: {error}", triton.TritonError.INVALID_ARG)
                responses.append(triton.InferenceResponse(error=reason))
        return responses
