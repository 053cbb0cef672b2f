"""Which TensorRT is installed, found without importing it."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

from tritonpack.engine.facts import Builder
from tritonpack.errors import TritonpackError

BUILDER_VARIABLE = "TRITONPACK_BUILDER"
"""Tells a child process which of the two libraries to import."""
OLDEST_TENSORRT = (10, 13)


def installed_version(builder: Builder) -> str | None:
    if find_spec(builder.replace("-", "_")):
        for distribution in (builder, f"{builder}-cu13", f"{builder}-cu12"):
            with suppress(PackageNotFoundError):
                return version(distribution)
    return None


def require_version(builder: Builder) -> str:
    found = installed_version(builder)
    if found is None:
        extra, title = ("rtx", "TensorRT-RTX") if builder == "tensorrt-rtx" else ("tensorrt", "TensorRT")
        ways = [
            f"install tritonpack with its `{extra}` extra",
            "use --backend onnxruntime, which needs no GPU",
        ]
        if builder == "tensorrt":
            ways.insert(1, "build inside the nvcr.io/nvidia/tensorrt image of your server's release")
            ways.append("use --backend tensorrt-rtx (extra `rtx`), whose plans stock Triton cannot load")
        raise TritonpackError(f"{title} is not installed", fix=";\n       or ".join(ways))
    if builder == "tensorrt" and tuple(map(int, found.split(".")[:2])) < OLDEST_TENSORRT:
        fix = "install TensorRT 10.13 or later (Triton 25.08 or later)"
        raise TritonpackError(f"TensorRT {found} is too old for a strongly typed build", fix=fix)
    return found


def wants_rtx() -> bool:
    return os.environ.get(BUILDER_VARIABLE) == "tensorrt-rtx"
