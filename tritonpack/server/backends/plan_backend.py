"""Serves `model.plan` on TensorRT or TensorRT-RTX."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.library import BUILDER_VARIABLE, require_version
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.engine.profiles import usual_shapes
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Array, Arrays, numpy_type
from tritonpack.server.backends.batched import BatchedModel
from tritonpack.server.installation import PLAN_OPTIONS_VARIABLE


class TritonPythonModel(BatchedModel):
    def load(self, folder: Path, args: dict[str, str]) -> None:
        if not (gpu := find_gpu()):
            raise TritonpackError("a TensorRT plan needs a GPU, and this machine has none")
        default = self.config["default_model_filename"] or "model.plan"
        plan = folder / self.config["cc_model_filenames"].get(gpu.compute_capability, default)
        builder = read_plan_header(plan).builder or "tensorrt"
        require_version(builder)
        os.environ[BUILDER_VARIABLE] = builder
        from tritonpack.engine.native.engine import Engine, load_plugins
        from tritonpack.engine.native.runner import Runner

        options = json.loads(os.environ.get(PLAN_OPTIONS_VARIABLE, "{}"))
        load_plugins(map(Path, options.get("plugins", [])))
        engine = Engine(
            plan,
            int(args["model_instance_device_id"]),
            allow_host_code=options.get("version_compatible", False),
        )
        groups, instance = self.config["instance_group"], args["model_instance_name"]
        group = next((one for one in groups if instance.startswith(f"{one['name']}_")), groups[0])
        profiles = [int(index) for index in group["profile"]] or [0]
        graphs = [
            usual_shapes(engine.profiles[profiles[0]], size) | shapes
            for size, shapes in _graph_specs(self.config)
        ]
        self._runner = Runner(engine, profiles, graphs)
        self._runner.start_all()
        for shapes in reversed(graphs):  # the largest first, so that the buffers are made once
            self._record(shapes)
        engine.keep_kernels()

    def run(self, inputs: dict[str, list[Array]]) -> Arrays:
        return self._runner.run(inputs)

    def _record(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Like the native backend, record each graph while loading, and carry on where that fails."""
        inputs = self._runner.engine.signature.inputs
        with suppress(TritonpackError):
            self.run({one.name: [np.zeros(shapes[one.name], numpy_type(one.dtype))] for one in inputs})


def _graph_specs(config: dict[str, Any]) -> list[tuple[int, dict[str, tuple[int, ...]]]]:
    """Each batch size, in rising order, with the shapes that the config gives for it."""
    settings, limit = config["optimization"].get("cuda", {}), config["max_batch_size"]
    if not settings.get("graphs"):
        return []
    preferred = config.get("dynamic_batching", {}).get("preferred_batch_size", [])
    specs = settings.get("graph_spec") or [
        {"batch_size": size, "input": {}} for size in {min(1, limit), *preferred, limit}
    ]
    found = []
    for spec in sorted(specs, key=lambda spec: spec["batch_size"]):
        batch = [spec["batch_size"]] if limit else []
        found.append(
            (
                spec["batch_size"],
                {name: (*batch, *map(int, one["dim"])) for name, one in spec["input"].items()},
            )
        )
    return found
