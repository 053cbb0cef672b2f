"""What a declared Triton release, TensorRT and GPUs can load."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tritonpack.engine.facts import Builder, EngineFacts
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.records import Record
from tritonpack.repository.config import Config

# TensorRT and ONNX Runtime in nvcr.io/nvidia/tritonserver:<release>-py3. A "?" marks a TensorRT version
# that NVIDIA's notes do not confirm for that very image.
_RELEASES = {
    "24.01": ("8.6.1", "1.16"),
    "24.02": ("8.6.3", "1.16"),
    "24.03": ("8.6.3", "1.17"),
    "24.04": ("8.6.3", "1.17"),
    "24.05": ("10.0.1?", "1.18"),
    "24.06": ("10.1.0?", "1.18"),
    "24.07": ("10.2.0?", "1.18"),
    "24.08": ("10.3.0?", "1.19"),
    "24.09": ("10.4.0?", "1.19"),
    "24.10": ("10.5.0?", "1.19"),
    "24.11": ("10.6.0?", "1.19"),
    "24.12": ("10.7.0?", "1.20"),
    "25.01": ("10.8.0?", "1.20"),
    "25.02": ("10.8.0?", "1.20"),
    "25.03": ("10.9.0?", "1.21"),
    "25.04": ("10.9.0?", "1.21"),
    "25.05": ("10.10.0?", "1.22"),
    "25.06": ("10.11.0", "1.22"),
    "25.07": ("10.11.0?", "1.22"),
    "25.08": ("10.13.2?", "1.23"),
    "25.09": ("10.13.3?", "1.23"),
    "25.10": ("10.13.3?", "1.23"),
    "25.11": ("10.14.1?", "1.23"),
    "25.12": ("10.14.1?", "1.23"),
    "26.01": ("10.14.1?", "1.23"),
    "26.02": ("10.15.1?", "1.24"),
    "26.03": ("10.16.0?", "1.24"),
    "26.04": ("10.16.1?", "1.24"),
    "26.05": ("10.16.1?", "1.24"),
    "26.06": ("11?", "1.24"),
    "26.07": ("11.1?", "1.27"),
    "26.08": ("11?", "1.28"),
}
# The newest IR version and opset that each ONNX Runtime loads. Later ones load at least the last row.
_ONNX_LIMITS = {
    "1.16": (9, 19),
    "1.17": (9, 20),
    "1.18": (10, 21),
    "1.19": (10, 21),
    "1.20": (10, 21),
    "1.21": (10, 22),
    "1.22": (10, 22),
    "1.23": (11, 23),
}
_NUMBER_FORMS = {
    "triton": (r"\d\d\.\d\d", "26.07"),
    "tensorrt": (r"rtx|\d+(\.\d+){0,3}", "10.13.3, or rtx"),
    "gpus": (r"\d+\.\d", "8.9"),
}


class Platform(Record):
    """What the servers of a store are said to run. Whatever is left out is not checked."""

    triton: str | None = None
    tensorrt: str | None = None
    gpus: tuple[str, ...] = ()
    gpu_memory: int | None = None

    def require_valid(self) -> None:
        for key, values in {"triton": [self.triton], "tensorrt": [self.tensorrt], "gpus": self.gpus}.items():
            form, example = _NUMBER_FORMS[key]
            for value in values:
                if value is not None and not re.fullmatch(form, value):
                    raise UsageError(f'{key}: "{value}" is not understood', fix=f"write it like {example}")


class Needs(Record):
    """What one plan or ONNX file asks of a server, as far as is known. Stores keep this."""

    builder: Builder | None = None
    tensorrt: str | None = None
    compute_capability: str | None = None
    hardware_compatibility: str = "none"
    version_compatible: bool = False
    instance_memory: int | None = None
    onnx_ir: int | None = None
    onnx_opset: int | None = None


class Objection(NamedTuple):
    problem: str
    fix: str
    certain: bool = True
    file: str = ""


def read_needs(path: Path, facts: EngineFacts | None, config: Config) -> Needs | None:
    """None for a file that is neither a plan nor ONNX."""
    if facts:
        return Needs(
            builder=facts.builder,
            tensorrt=facts.tensorrt_version,
            compute_capability=facts.gpu.compute_capability if facts.gpu else None,
            hardware_compatibility=facts.hardware_compatibility,
            version_compatible=facts.version_compatible,
            instance_memory=facts.instance_memory,
        )
    backend = config.backend or config.platform.partition("_")[0]
    named = path.name in (config.default_model_filename, *config.cc_model_filenames.values())
    if backend in ("", "tensorrt") and (named or path.name == "model.plan"):
        builder = read_plan_header(path).builder
        return Needs(builder=builder) if builder else None
    if backend in ("", "onnxruntime") and (named or path.name == "model.onnx"):
        return _onnx_needs(path)
    return None


def _onnx_needs(path: Path) -> Needs | None:
    from tritonpack.model.onnx_file import read_onnx

    try:
        model = read_onnx(path).skeleton
    except TritonpackError:
        return None  # `check` says what is wrong with it.
    opsets = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    return Needs(onnx_ir=model.ir_version, onnx_opset=max(opsets, default=None))


def objections(files: Mapping[str, Needs], config: Config, platform: Platform) -> Iterator[Objection]:
    """Why the platform may not load a version folder with these files."""
    for name, needs in files.items():
        if needs.builder:
            gpus = [gpu for gpu in platform.gpus if _plan_for(gpu, config) == name]
            found = [*_tensorrt(needs, platform), *_gpus(needs, gpus), *_memory(needs, config, platform)]
        else:
            found = list(_onnx(needs, platform))
        yield from (objection._replace(file=name) for objection in found)
    for gpu in platform.gpus if config.cc_model_filenames and files else ():
        if _plan_for(gpu, config) not in files:
            yield Objection(f"there is no plan for the target's GPU {gpu}", "build one on such a GPU")


def _plan_for(gpu: str, config: Config) -> str:
    return str(config.cc_model_filenames.get(gpu) or config.default_model_filename or "model.plan")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _tensorrt(needs: Needs, platform: Platform) -> Iterator[Objection]:
    if needs.builder == "tensorrt-rtx":
        if platform.tensorrt != "rtx":
            fix = (
                "build with --backend tensorrt; or, if the server runs RTX plans, "
                'pass --tensorrt rtx (in a target: tensorrt = "rtx")'
            )
            yield Objection("this is a TensorRT-RTX plan, which stock Triton cannot load", fix)
    elif platform.tensorrt == "rtx":
        yield Objection(
            "this is a TensorRT plan, and the target runs RTX", "build with --backend tensorrt-rtx"
        )
    elif platform.tensorrt or platform.triton:
        yield from _tensorrt_version(needs, platform)


def _tensorrt_version(needs: Needs, platform: Platform) -> Iterator[Objection]:
    theirs = platform.tensorrt or _RELEASES.get(platform.triton or "", ("", ""))[0]
    declare = "declare the server's own version with --tensorrt, or tensorrt in the target"
    if not needs.tensorrt:
        yield Objection("it is not known which TensorRT built this plan", "build it with tritonpack", False)
    elif not theirs:
        yield Objection(f"it is not known which TensorRT Triton {platform.triton} has", declare, False)
    else:
        pairs = list(zip(_numbers(needs.tensorrt), _numbers(theirs), strict=False))
        built, served = zip(*pairs, strict=True)
        same_major = built[0] == served[0]
        if built == served or (needs.version_compatible and same_major and built < served):
            return
        unsure = theirs.endswith("?") and same_major
        runner = (
            "the target has" if platform.tensorrt else f"Triton {platform.triton} {'probably ' * unsure}has"
        )
        problem = f"TensorRT {needs.tensorrt} built this plan, and {runner} {theirs.rstrip('?')}"
        fix = "build it with the server's TensorRT" + ("" if platform.tensorrt else f"; or {declare}")
        yield Objection(problem, fix, not unsure and not (needs.version_compatible and built < served))


def _gpus(needs: Needs, gpus: list[str]) -> Iterator[Objection]:
    if needs.builder == "tensorrt-rtx":
        return  # RTX plans are finished on the GPU that loads them.
    for gpu in gpus:
        portable = needs.hardware_compatibility == "ampere-plus" and _numbers(gpu) >= [8, 0]
        if not needs.compute_capability:
            yield Objection(
                f"it is not known whether this plan suits GPU {gpu}", "build it with tritonpack", False
            )
        elif gpu != needs.compute_capability and not portable:
            problem = (
                f"this plan is for compute capability {needs.compute_capability}, and the target has {gpu}"
            )
            yield Objection(problem, f"build it on a GPU of compute capability {gpu}")


def _memory(needs: Needs, config: Config, platform: Platform) -> Iterator[Objection]:
    if not (needs.instance_memory and platform.gpu_memory):
        return
    count = sum(group.count or 1 for group in config.instance_group) or 1
    if count * needs.instance_memory > platform.gpu_memory:
        problem = (
            f"{count} instance(s) need about {count * needs.instance_memory / 2**30:.1f} GiB, "
            f"and the target's GPU has {platform.gpu_memory / 2**30:.1f} GiB"
        )
        fix = "lower the instance count, max_batch_size or the largest dims"
        yield Objection(problem, fix, needs.instance_memory > platform.gpu_memory)


def _onnx(needs: Needs, platform: Platform) -> Iterator[Objection]:
    if not platform.triton:
        return
    runtime = _RELEASES.get(platform.triton, ("", ""))[1]
    nearest = min(_ONNX_LIMITS) if platform.triton < min(_RELEASES) else max(_ONNX_LIMITS)
    limits = _ONNX_LIMITS.get(runtime, _ONNX_LIMITS[nearest])
    certain = runtime in _ONNX_LIMITS or platform.triton < min(_RELEASES)
    for what, found, limit in zip(
        ("IR version", "opset"), (needs.onnx_ir, needs.onnx_opset), limits, strict=True
    ):
        if found and found > limit:
            loads = "loads at most" if certain else "is only known to load up to"
            problem = f"this file has ONNX {what} {found}, and Triton {platform.triton} {loads} {limit}"
            yield Objection(problem, f"export it with {what} {limit}, or use a newer Triton", certain)
