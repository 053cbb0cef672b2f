"""The TensorRT module, and the log in which it gives its reasons."""

import re
import sys
from typing import TYPE_CHECKING, Any

from tritonpack.engine.facts import Builder
from tritonpack.engine.library import wants_rtx
from tritonpack.errors import TritonpackError

IS_RTX = wants_rtx()
BUILDER: Builder = "tensorrt-rtx" if IS_RTX else "tensorrt"

if TYPE_CHECKING or not IS_RTX:
    import tensorrt as trt
else:
    import tensorrt_rtx as trt

__all__ = ["BUILDER", "IS_RTX", "LOG", "trt"]

# TensorRT-RTX logs these whenever there is no GPU, also on its way to a good plan.
_HARMLESS = re.compile(
    r"CUDA driver|libcuda|cudaGetDevice|cudaError(InsufficientDriver|NoDevice)|CUDA initial", re.I
)


class Log(trt.ILogger):
    """TensorRT reports failure by a return value, and the cause only here."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []
        self.verbose = False

    def log(self, severity: Any, msg: str) -> None:
        level = int(severity)
        if level <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(msg.strip())
        if level <= int(trt.ILogger.Severity.INFO if self.verbose else trt.ILogger.Severity.WARNING):
            sys.stderr.write(f"[{severity.name}] {msg}\n")

    def failure(self, what: str, fix: str = "") -> TritonpackError:
        reasons = [line for line in self.errors if not _HARMLESS.search(line)] or self.errors
        self.errors = []
        return TritonpackError(
            f"{what}: {'; '.join(list(dict.fromkeys(reasons))[:3]) or 'no reason given'}", fix=fix
        )


LOG = Log()
