"""One strongly typed build path for TensorRT 10.13 and later, 11, and TensorRT-RTX."""

import json
from typing import Any, SupportsInt

from tritonpack.engine.facts import Profile
from tritonpack.engine.native.api import IS_RTX, LOG, trt
from tritonpack.engine.native.bindings import network_signature
from tritonpack.engine.request import PlanRequest
from tritonpack.errors import TritonpackError, UsageError, raise_all
from tritonpack.model.signature import Signature
from tritonpack.paths import is_file
from tritonpack.progress import Event, Progress


def build_plan(request: PlanRequest, progress: Progress) -> Signature:
    """Write the plan, and return the parsed network's signature."""
    builder = trt.Builder(LOG)
    # The flag's number differs between versions.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOG)
    if not parser.parse_from_file(str(request.onnx)):
        raise_all([_parse_error(parser.get_error(index)) for index in range(min(parser.num_errors, 5))])
        raise LOG.failure("TensorRT cannot parse the model")
    signature = network_signature(network)
    _require_shape_values(signature, request)

    config = builder.create_builder_config()
    _apply_options(config, request)
    for profile in request.profiles:
        _add_profile(builder, config, profile, signature)
    config.progress_monitor = monitor = _Monitor(progress)
    if request.timing_cache and not IS_RTX:
        saved: Any = request.timing_cache.read_bytes() if is_file(request.timing_cache) else b""
        cache = config.create_timing_cache(saved) or config.create_timing_cache(saved[:0])
        config.set_timing_cache(cache, False)
    plan: Any = builder.build_serialized_network(network, config)
    if plan is None:
        raise LOG.failure("TensorRT cannot build the model", "correct that, or use --backend onnxruntime")
    monitor.report(1)
    request.plan.write_bytes(plan)
    if request.timing_cache and not IS_RTX:
        timings: Any = config.get_timing_cache().serialize()
        request.timing_cache.write_bytes(timings)
    return signature


def _apply_options(config: trt.IBuilderConfig, request: PlanRequest) -> None:
    if request.workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, request.workspace)
    if request.optimization_level is not None:
        config.builder_optimization_level = request.optimization_level
    if request.version_compatible:
        config.set_flag(trt.BuilderFlag.VERSION_COMPATIBLE)
    if request.hardware_compatibility == "ampere-plus":
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.AMPERE_PLUS
    if request.hardware_compatibility == "same-compute-capability":
        config.hardware_compatibility_level = trt.HardwareCompatibilityLevel.SAME_COMPUTE_CAPABILITY
    if request.compute_capability:
        _target_another_gpu(trt, config, request.compute_capability)


def _target_another_gpu(rtx: Any, config: Any, capability: str) -> None:
    known = rtx.ComputeCapability.__members__
    if (name := f"SM{capability.replace('.', '')}") not in known:
        fix = "build on such a GPU with the same shared `cache`, or with --on kubernetes"
        raise TritonpackError(
            f"TensorRT-RTX cannot build for compute capability {capability} from here", fix=fix
        )
    config.num_compute_capabilities = 1
    config.set_compute_capability(known[name], 0)


def _parse_error(error: trt.ParserError) -> TritonpackError:
    node = (
        f'operator {error.node_operator()} (node "{error.node_name()}")'
        if error.node_operator()
        else "the model"
    )
    fix = "use --backend onnxruntime, or export the model without it"
    if "plugin" in error.desc().lower():
        fix = f'name a library that implements it with  plugins = ["libname.so"],  {fix}'
    return TritonpackError(f"TensorRT cannot parse {node}: {' '.join(error.desc().split())}", fix=fix)


def _require_shape_values(signature: Signature, request: PlanRequest) -> None:
    for tensor in signature.inputs:
        if tensor.is_shape_tensor and tensor.name not in request.shape_tensors:
            ones = [1] * max(1, *tensor.dims, 1)
            line = f"shape_values.{json.dumps(tensor.name)} = {{ min = {ones}, opt = {ones}, max = {ones} }}"
            problem = f'input "{tensor.name}" decides shapes, so TensorRT needs a range for its values'
            raise UsageError(problem, fix=f"add  {line}  with your own values")
        if tensor.name in request.shape_tensors and not tensor.is_shape_tensor:
            raise UsageError(
                f'input "{tensor.name}" is not a shape tensor', fix="take it out of shape_values"
            )


def _add_profile(
    builder: trt.Builder, config: trt.IBuilderConfig, ranges: Profile, signature: Signature
) -> None:
    profile = builder.create_optimization_profile()
    for tensor in signature.inputs:
        sizes = ranges[tensor.name]
        if tensor.is_shape_tensor:
            profile.set_shape_input(tensor.name, list(sizes.min), list(sizes.opt), list(sizes.max))
        else:
            low, usual, high = (trt.Dims(list(shape)) for shape in (sizes.min, sizes.opt, sizes.max))
            profile.set_shape(tensor.name, low, usual, high)
    if config.add_optimization_profile(profile) < 0:
        raise LOG.failure("TensorRT refuses the ranges", "check that min <= opt <= max in each")


class _Monitor(trt.IProgressMonitor):
    """Folds TensorRT's nested phases into one bar that never moves back."""

    def __init__(self, progress: Progress) -> None:
        trt.IProgressMonitor.__init__(self)
        self._progress = progress
        self._phases: dict[str, tuple[int, int]] = {}
        self._percent = -1

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: SupportsInt) -> None:
        self._phases[phase_name] = (0, max(1, int(num_steps)))

    def step_complete(self, phase_name: str, step: SupportsInt) -> bool:
        if phase_name in self._phases:
            self._phases[phase_name] = (int(step) + 1, self._phases[phase_name][1])
        share = 0.0
        for done, steps in reversed(self._phases.values()):
            share = (done + share) / steps
        self.report(min(share, 0.99))
        return True

    def phase_finish(self, phase_name: str) -> None:
        self._phases.pop(phase_name, None)

    def report(self, share: float) -> None:
        if (percent := int(100 * share)) > self._percent:
            self._percent = percent
            self._progress(Event("building the engine", percent, 100))
