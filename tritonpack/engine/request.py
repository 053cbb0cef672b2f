"""What the builder is asked to make."""

from dataclasses import dataclass
from pathlib import Path

from tritonpack.engine.facts import Profile


@dataclass(frozen=True)
class PlanRequest:
    onnx: Path
    plan: Path
    profiles: tuple[Profile, ...]
    shape_tensors: tuple[str, ...] = ()
    """The inputs whose ranges in `profiles` are values."""
    weights_beside: Path | None = None
    """The source file, where `onnx` is an edited copy that shares its external weights."""
    timing_cache: Path | None = None
