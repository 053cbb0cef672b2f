"""Serves `model.onnx` on onnxruntime."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

from tritonpack.model import dtypes
from tritonpack.model.arrays import Array, Arrays
from tritonpack.model.session import Session, wire_type
from tritonpack.paths import is_dir
from tritonpack.server.backends.batched import BatchedModel

_NATIVE_DEFAULT_BATCH_SIZE = 4


class TritonPythonModel(BatchedModel):
    @staticmethod
    def auto_complete_config(draft: Any) -> Any:
        """Fill in missing tensors by the native backend's rule."""
        config = draft.as_dict()
        if config["input"] and config["output"]:
            return draft
        session = Session(_model_file(Path(triton.get_model_dir()), config))
        tensors = session.inputs + session.outputs
        can_batch = all(tensor.shape and not isinstance(tensor.shape[0], int) for tensor in tensors)
        if can_batch and not (config["max_batch_size"] or config["input"] or config["output"]):
            draft.set_max_batch_size(_NATIVE_DEFAULT_BATCH_SIZE)
            if "sequence_batching" not in config:
                draft.set_dynamic_batching()
        batches = draft.as_dict()["max_batch_size"] > 0
        for tensor in () if config["input"] else session.inputs:
            draft.add_input(_describe(tensor, batches))
        for tensor in () if config["output"] else session.outputs:
            draft.add_output(_describe(tensor, batches))
        return draft

    def load(self, folder: Path, args: dict[str, str]) -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        if (
            args["model_instance_kind"] == "GPU"
            and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        ):
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": args["model_instance_device_id"]}))
        self._session = Session(_model_file(folder, self.config), providers)
        self._scalars = {tensor.name for tensor in self._session.inputs if not tensor.shape}

    def run(self, inputs: dict[str, list[Array]]) -> Arrays:
        joined = {
            name: np.concatenate(pieces) if pieces[1:] else pieces[0] for name, pieces in inputs.items()
        }
        return self._session.run(joined | {name: joined[name].reshape(()) for name in self._scalars})


def _model_file(folder: Path, config: dict[str, Any]) -> Path:
    path: Path = folder / (config["default_model_filename"] or "model.onnx")
    return path / "model.onnx" if is_dir(path) else path


def _describe(tensor: Any, batches: bool) -> dict[str, Any]:
    dims = [dim if isinstance(dim, int) else -1 for dim in tensor.shape[batches:]]
    return {"name": tensor.name, "data_type": dtypes.to_config(wire_type(tensor.type)), "dims": dims or [1]}
