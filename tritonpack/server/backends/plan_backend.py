"""Serves `model.plan` on TensorRT or TensorRT-RTX."""

import os
from pathlib import Path

from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.library import BUILDER_VARIABLE, require_version
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Array, Arrays
from tritonpack.server.backends.batched import BatchedModel


class TritonPythonModel(BatchedModel):
    def load(self, folder: Path, args: dict[str, str]) -> None:
        if not (gpu := find_gpu()):
            raise TritonpackError("a TensorRT plan needs a GPU, and this machine has none")
        default = self.config["default_model_filename"] or "model.plan"
        plan = folder / self.config["cc_model_filenames"].get(gpu.compute_capability, default)
        builder = read_plan_header(plan).builder or "tensorrt"
        require_version(builder)
        os.environ[BUILDER_VARIABLE] = builder
        from tritonpack.engine.native.runner import Engine, Runner, load_plugins

        load_plugins([])
        groups = self.config["instance_group"]
        group = next(
            (one for one in groups if args["model_instance_name"].startswith(f"{one['name']}_")), groups[0]
        )
        engine = Engine(plan, int(args["model_instance_device_id"]))
        self._runner = Runner(engine, [int(index) for index in group["profile"]] or [0])

    def run(self, inputs: dict[str, list[Array]]) -> Arrays:
        return self._runner.run(inputs)
