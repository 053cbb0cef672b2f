"""What a plan's first bytes say. The header is undocumented, so these are hints."""

from pathlib import Path
from typing import NamedTuple

from tritonpack.engine.facts import Builder

_BUILDERS: dict[bytes, Builder] = {b"ftrt": "tensorrt", b"ptrt": "tensorrt", b"vtrt": "tensorrt-rtx"}


class PlanHeader(NamedTuple):
    builder: Builder | None
    """None where the bytes look like no plan."""
    offset: int
    """Where the plan starts: above 0 behind the JSON that an Ultralytics export puts first."""


def read_plan_header(path: Path) -> PlanHeader:
    with path.open("rb") as file:
        head = file.read(5)
        length = int.from_bytes(head[:4], "little")
        offset = 4 + length if head[4:] == b"{" and length < min(2**24, path.stat().st_size - 4) else 0
        file.seek(offset)
        return PlanHeader(_BUILDERS.get(file.read(4)), offset)
