"""The folders of a Triton repository."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.files import read_bytes
from tritonpack.paths import is_dir, is_file
from tritonpack.repository.config import CONFIG, Config, read_config, schema
from tritonpack.repository.manifest import MANIFEST, Manifest

MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
VERSION_NAME = re.compile(r"0|[1-9][0-9]*")


def is_private(name: str) -> bool:
    """Whether a file or folder of this name is the user's own, and no part of a model."""
    return name.startswith(".") or name == "__pycache__"


def served_versions(config: Config, present: Iterable[int]) -> list[int]:
    """Which of the versions present the config's policy loads."""
    versions, policy = sorted(present), config.version_policy
    match policy.WhichOneof("policy_choice"):
        case "all":
            return versions
        case "specific":
            return [version for version in versions if version in policy.specific.versions]
        case "latest":
            return versions[max(0, len(versions) - policy.latest.num_versions) :]
    return versions if config.HasField("version_policy") else versions[-1:]  # an empty policy serves all


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def name(self) -> str:
        return self.path.name

    @cached_property
    def config(self) -> Config:
        """An empty one where there is no file, which Triton then completes."""
        path = self.path / CONFIG
        return read_config(path) if is_file(path) else schema.ModelConfig()

    @cached_property
    def versions(self) -> list[int]:
        folders = (entry for entry in self.path.iterdir() if is_dir(entry))
        return sorted(int(entry.name) for entry in folders if VERSION_NAME.fullmatch(entry.name))

    @property
    def served_versions(self) -> list[int]:
        return served_versions(self.config, self.versions)

    def manifest(self, version: int) -> Manifest | None:
        """None for a version that `build` did not write."""
        path = self.path / str(version) / MANIFEST
        return Manifest.parse(read_bytes(path), path) if is_file(path) else None


def model_folders(repository: Path) -> list[ModelFolder]:
    if not is_dir(repository):
        raise TritonpackError("there is no such folder", where=repository, fix="name a Triton repository")
    folders = (entry for entry in sorted(repository.iterdir()) if is_dir(entry))
    return [ModelFolder(folder) for folder in folders if not is_private(folder.name)]
