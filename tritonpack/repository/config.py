"""Read and write `config.pbtxt` through Triton's own protobuf."""

import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tritonpack.files import read_bytes
from tritonpack.repository.config_parser import FieldLines, parse_text

__all__ = [
    "CONFIG",
    "Config",
    "format_config",
    "parse_config",
    "pin_versions",
    "read_config",
    "read_config_with_lines",
    "schema",
]


def _import_schema() -> Any:
    """Importing it the usual way also loads gRPC and NumPy, a fifth of the time of a small publish."""
    name, package = "tritonclient.grpc.model_config_pb2", find_spec("tritonclient")
    if name not in sys.modules:
        assert package
        assert package.origin
        spec = spec_from_file_location(name, Path(package.origin).parent / "grpc" / "model_config_pb2.py")
        assert spec
        assert spec.loader
        spec.loader.exec_module(module := module_from_spec(spec))
        sys.modules.setdefault(name, module)
    return sys.modules[name]


schema = _import_schema()

CONFIG = "config.pbtxt"
MAX_CONFIG_BYTES = 4 * 2**20

type Config = Any
"""A `ModelConfig` message. tritonclient ships no types for it."""


def parse_config(content: bytes, where: object) -> Config:
    """Accept exactly the text that Triton accepts."""
    config = schema.ModelConfig()
    parse_text(content, config, where)
    return config


def read_config(path: Path) -> Config:
    return read_config_with_lines(path)[0]


def read_config_with_lines(path: Path) -> tuple[Config, FieldLines]:
    config = schema.ModelConfig()
    return config, parse_text(read_bytes(path, MAX_CONFIG_BYTES), config, path)


def format_config(config: Config) -> bytes:
    """The same text for the same config, always."""
    return text_format.MessageToString(config, as_utf8=True, use_short_repeated_primitives=True).encode()


def pin_versions(config: Config, versions: list[int]) -> None:
    config.version_policy.specific.versions[:] = sorted(versions)
