"""Class names for Triton's classification extension."""

import math
from collections.abc import Mapping
from pathlib import Path

from tritonpack.errors import UsageError, suggest
from tritonpack.files import digest_bytes, read_text
from tritonpack.repository.config import Config


def add_labels(config: Config, labels: Mapping[str, Path], where: str) -> dict[str, bytes]:
    """Name a label file for each output, and return the files. Triton would keep a BOM or CR in a label."""
    outputs = {entry.name: entry for entry in config.output}
    files = {}
    for name, path in labels.items():
        if name not in outputs:
            raise UsageError(f'{where}: the model has no output "{name}"', fix=suggest(name, outputs))
        lines = [line.strip() for line in read_text(path).rstrip().split("\n") if path.stat().st_size]
        dims = outputs[name].dims
        if min(dims) > 0 and len(lines) not in (dims[-1], math.prod(dims)):
            problem = f'{where}: there are {len(lines)} labels for the {dims[-1]} classes of "{name}"'
            raise UsageError(problem, where=path, fix="write one label a line, with no header or blank line")
        content = "".join(f"{line}\n" for line in lines).encode()
        outputs[name].label_filename = f"labels-{digest_bytes(content)[:16]}.txt"
        files[outputs[name].label_filename] = content
    return files
