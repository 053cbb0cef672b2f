"""Read and write `config.pbtxt` through Triton's own protobuf."""

import re
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from tritonpack.errors import TritonpackError

__all__ = ["CONFIG", "Config", "format_config", "parse_config", "pin_versions", "read_config", "schema"]

CONFIG = "config.pbtxt"
MAX_CONFIG_BYTES = 4 * 2**20

Config: TypeAlias = Any
"""A `ModelConfig` message. tritonclient ships no types for it."""


def parse_config(content: bytes, where: object) -> Config:
    """Parse as strictly as Triton does."""
    try:
        return text_format.Parse(content.decode(errors="replace"), schema.ModelConfig())
    except text_format.ParseError as error:
        problem = re.sub(r"^\d+:\d+ : ", "", str(error))
        place = f"{where}:{error.GetLine()}" if error.GetLine() else where
        raise TritonpackError(problem, where=place, fix="correct that line") from error


def read_config(path: Path) -> Config:
    if (size := path.stat().st_size) > MAX_CONFIG_BYTES:
        problem = f"this config has {size:,} bytes; the limit is {MAX_CONFIG_BYTES:,}"
        raise TritonpackError(problem, where=path, fix="check that it is the right file")
    return parse_config(path.read_bytes(), path)


def format_config(config: Config) -> bytes:
    """The same text for the same config, always."""
    return text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True).encode()


def pin_versions(config: Config, versions: list[int]) -> None:
    config.version_policy.specific.versions[:] = sorted(versions)
