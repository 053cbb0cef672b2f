"""Take ONNX models to a verified NVIDIA Triton endpoint.

Every command is a function here. Names load on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tritonpack.errors import PartialError, TritonpackError, UsageError
from tritonpack.progress import Event

__version__ = "0.1.0"
__all__ = ["Event", "PartialError", "TritonpackError", "UsageError"]

if TYPE_CHECKING:
    from tritonpack.workflows.check import check as check
    from tritonpack.workflows.publish import publish as publish
    from tritonpack.workflows.serve import serve as serve
else:
    _HOMES = {
        "check": "workflows.check",
        "serve": "workflows.serve",
        "publish": "workflows.publish",
    }
    __all__ += _HOMES

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tritonpack' has no attribute {name!r}")
        return getattr(import_module(f"tritonpack.{_HOMES[name]}"), name)
