"""A plan, loaded on a GPU."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from tritonpack.engine import cuda
from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.library import require_version
from tritonpack.engine.native.api import BUILDER, IS_RTX, LOG, trt
from tritonpack.engine.native.bindings import engine_profiles, engine_signature
from tritonpack.files import cache_dir, digest_bytes, digest_file
from tritonpack.paths import is_file


def load_plugins(libraries: Iterable[Path]) -> None:
    logger: Any = LOG
    trt.init_libnvinfer_plugins(logger, "")
    for library in libraries:
        if not trt.get_plugin_registry().load_library(str(library)):
            raise LOG.failure(f"cannot load the plugin library {library}", "build it for this TensorRT")


class Engine:
    """A plan on a GPU."""

    def __init__(self, plan: Path, device: int = 0, *, allow_host_code: bool = False) -> None:
        self.cuda_context = cuda.use_gpu(device)
        self._runtime = trt.Runtime(LOG)
        self._runtime.engine_host_code_allowed = allow_host_code
        content: Any = plan.read_bytes()
        self.weight_bytes = len(content)
        self.native = self._runtime.deserialize_cuda_engine(content)
        if self.native is None:
            fix = "build it again with this TensorRT, on this kind of GPU"
            raise LOG.failure(f"TensorRT {require_version(BUILDER)} cannot load the plan", fix)
        self._plan = plan
        self._kernels: Any = None
        self._configs: list[Any] = []
        self.signature = engine_signature(self.native)
        self.profiles = engine_profiles(self.native, self.signature)

    def facts(self, buffer_bytes: int = 0) -> EngineFacts:
        activations = map(self.native.get_device_memory_size_for_profile_v2, range(len(self.profiles)))
        return EngineFacts(
            builder=BUILDER,
            tensorrt_version=require_version(BUILDER),
            gpu=cuda.find_gpu(),
            bindings_from="engine",
            signature=self.signature,
            profiles=self.profiles,
            instance_memory=self.weight_bytes + sum(activations) + buffer_bytes,
        )

    @cached_property
    def _kernels_file(self) -> Path:
        return cache_dir("kernels") / digest_bytes(f"{digest_file(self._plan)} {cuda.find_gpu()}".encode())

    def keep_kernels(self) -> None:
        """Save what TensorRT-RTX has compiled for this plan, which spares the next load many seconds."""
        if self._kernels is not None:
            part = self._kernels_file.with_suffix(f".{os.getpid()}")
            part.write_bytes(self._kernels.serialize())
            part.replace(self._kernels_file)

    def create_context(self, *, specialised: bool = False) -> trt.IExecutionContext:
        """TensorRT-RTX can compile faster kernels for each new shape, which stalls the request that brings it."""
        native: Any = self.native
        if IS_RTX:
            rtx: Any = trt
            strategies, config = rtx.DynamicShapesKernelSpecializationStrategy, native.create_runtime_config()
            config.dynamic_shapes_kernel_specialization_strategy = (
                strategies.EAGER if specialised else strategies.NONE
            )
            if self._kernels is None:
                self._kernels = config.create_runtime_cache()
                if is_file(self._kernels_file):
                    self._kernels.deserialize(self._kernels_file.read_bytes())
            config.set_runtime_cache(self._kernels)
            self._configs.append(config)
        context: trt.IExecutionContext = native.create_execution_context(*self._configs[-1:])
        if context is None:
            raise LOG.failure("TensorRT cannot start the engine", "lower max_batch_size or the ranges")
        return context
