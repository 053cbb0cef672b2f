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
from tritonpack.engine.profiles import likely_batch_sizes, usual_shapes
from tritonpack.errors import TritonpackError
from tritonpack.model.arrays import Array, Arrays, numpy_type
from tritonpack.server.backends import PLAN_OPTIONS_VARIABLE, SCRATCH_VARIABLE
from tritonpack.server.backends.batched import BatchedModel
from tritonpack.server.backends.turns import Turn

_Key = frozenset[tuple[str, tuple[int, ...]]]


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
        device = int(args["model_instance_device_id"])
        engine = Engine(plan, device, allow_host_code=options.get("version_compatible", False))
        self._turn = Turn(Path(os.environ[SCRATCH_VARIABLE]) / f"{args['model_name']}.{device}.turn")
        groups, instance = self.config["instance_group"], args["model_instance_name"]
        group = next((one for one in groups if instance.startswith(f"{one['name']}_")), groups[0])
        profiles = [int(index) for index in group["profile"]] or [0]
        graphs = [
            usual_shapes(engine.profiles[profiles[0]], size) | shapes
            for size, shapes in _graph_specs(self.config)
        ]
        self._runner = Runner(engine, profiles, graphs)
        self._runner.start_all()
        pads = builder == "tensorrt-rtx" and self.config["max_batch_size"] > 0
        sizes = likely_batch_sizes(self.config["max_batch_size"]) if pads else []
        wanted = graphs or [usual_shapes(engine.profiles[profiles[0]], size) for size in sizes]
        # The largest first, so that buffers are made once.
        prepared = list(filter(self._try, reversed(wanted)))
        self._padding = _padding_to(prepared) if pads else {}
        engine.keep_kernels()

    def run(self, inputs: dict[str, list[Array]]) -> Arrays:
        shapes = {name: (sum(map(len, parts)), *parts[0].shape[1:]) for name, parts in inputs.items()}
        if not (spare := self._padding.get(frozenset(shapes.items()))):
            return self._runner.run(inputs, self._turn)
        padded = {name: [*parts, *[parts[0][:1]] * spare] for name, parts in inputs.items()}
        return {name: array[:-spare] for name, array in self._runner.run(padded, self._turn).items()}

    def _try(self, shapes: dict[str, tuple[int, ...]]) -> bool:
        """Run a shape while loading, which records its graph. Like the native backend, go on if that fails."""
        inputs = self._runner.engine.signature.inputs
        with suppress(TritonpackError):
            self._runner.run(
                {one.name: [np.zeros(shapes[one.name], numpy_type(one.dtype))] for one in inputs}
            )
            return True
        return False


def _padding_to(prepared: list[dict[str, tuple[int, ...]]]) -> dict[_Key, int]:
    """TensorRT-RTX can stall for a second on a new batch size, so a batch is filled up to one that it has met."""
    return {
        frozenset((name, (size, *shape[1:])) for name, shape in shapes.items()): limit - size
        for shapes in prepared
        for limit in [next(iter(shapes.values()))[0]]
        for size in range(1, limit + 1)
    }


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
