"""Run an ONNX file on onnxruntime."""

import ctypes
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tritonpack.errors import TritonpackError
from tritonpack.model import dtypes
from tritonpack.model.arrays import Array, Arrays, encode_strings, numpy_type

_ONNX_BFLOAT16 = 16
_FATAL_ONLY = 4


class RunError(TritonpackError):
    """onnxruntime cannot load the graph, or cannot run it on these inputs."""


class Session:
    def __init__(
        self, path: Path, providers: Sequence[Any] = ("CPUExecutionProvider",), *, optimize: bool = True
    ) -> None:
        self._path = path
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if not optimize:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
        except Exception as error:  # onnxruntime's errors share no base class
            raise RunError(f"onnxruntime cannot load this model: {_reason(error)}", where=path) from error
        self.inputs: list[Any] = self._session.get_inputs()
        self.outputs: list[Any] = self._session.get_outputs()
        self._output_names = [output.name for output in self.outputs]
        self._returns_bfloat16 = any(output.type == "tensor(bfloat16)" for output in self.outputs)

    def run(self, inputs: Arrays) -> Arrays:
        try:
            feed = {name: _to_runtime(array) for name, array in inputs.items()}
            results = self._run_raw(feed) if self._returns_bfloat16 else self._session.run(None, feed)
        except Exception as error:
            raise RunError(
                f"onnxruntime cannot run this model: {_reason(error)}", where=self._path
            ) from error
        arrays = (encode_strings(result) if result.dtype == object else result for result in results)
        return dict(zip(self._output_names, arrays, strict=True))

    def _run_raw(self, feed: dict[str, Any]) -> list[Array]:
        """onnxruntime cannot turn BF16 into NumPy arrays, so copy the outputs from its own memory."""
        wrap = onnxruntime.OrtValue.ortvalue_from_numpy
        values = {
            name: wrap(value) if isinstance(value, np.ndarray) else value for name, value in feed.items()
        }
        return [_copy_out(value) for value in self._session.run_with_ort_values(None, values)]


def wire_type(runtime_type: str) -> str:
    """FP32 for onnxruntime's `tensor(float)`."""
    return dtypes.from_onnx(runtime_type.removeprefix("tensor(").removesuffix(")").upper())


def _to_runtime(array: Array) -> Any:
    if array.dtype == object:
        return np.array([item.decode() for item in array.ravel()], dtype=object).reshape(array.shape)
    array = np.require(array, requirements="C")
    if array.dtype.name == "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _ONNX_BFLOAT16)
    return array


def _copy_out(value: Any) -> Array:
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(content, numpy_type(wire_type(value.data_type()))).reshape(value.shape())


def _reason(error: Exception) -> str:
    """The message without onnxruntime's status codes and C++ source locations."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:", "", str(error))
    text = re.sub(
        r"/onnxruntime_src/\S+ [^()]*\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with .*?\])? ", "", text
    )
    return " ".join(text.split())
