"""What every kind of model provides to a build."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritonpack import __version__
from tritonpack.errors import UsageError
from tritonpack.files import digest_bytes, digest_file
from tritonpack.model.answers import Answers
from tritonpack.model.arrays import Arrays
from tritonpack.paths import is_file
from tritonpack.progress import Progress
from tritonpack.project.models import Model
from tritonpack.repository.config import Config
from tritonpack.repository.labels import add_labels
from tritonpack.repository.manifest import ANSWERS, Manifest
from tritonpack.repository.overrides import apply_overrides, validate_overrides
from tritonpack.repository.writer import Draft

if TYPE_CHECKING:
    from tritonpack.workflows.build.workshop import Workshop

REVISION = 2
"""Part of every digest. Raise it only when the same inputs must give another model: it restarts servers."""

Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Built:
    """A model on disk: staged by this build, or left by an earlier one."""

    folder: Path
    version: int
    config: Config
    manifest: Manifest

    @property
    def answers(self) -> Answers | None:
        path = self.folder / str(self.version) / ANSWERS
        return Answers.read(path) if is_file(path) else None


class Recipe(ABC):
    """Making one is quick and finds the mistakes that need no build."""

    needs: tuple[str, ...] = ()
    """The models that must be built first."""
    memory = 0
    """Roughly how many bytes building it takes."""

    def __init__(self, name: str, settings: Model, project: str | None) -> None:
        self.name, self.settings, self.project = name, settings, project
        validate_overrides(settings.triton, f"models.{name}.triton")
        for path in (settings.samples, settings.expected, *settings.labels.values(), *settings.plugins):
            if path and not is_file(path):
                raise UsageError(f"models.{name}: there is no such file", where=path, fix="correct the path")

    @abstractmethod
    def fingerprint(self) -> object:
        """All that decides the model's files, as JSON values. Paths and times have no place in it."""

    @abstractmethod
    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft: ...

    @abstractmethod
    def reference(self, built: Mapping[str, Built], progress: Progress) -> AbstractContextManager[Run]:
        """Gives this model's right answers, in its clients' shapes. Raises where that is not possible here."""

    def prepare(self, workshop: "Workshop") -> None:
        """Raise if this machine cannot do the build."""
        self.workshop = workshop

    def commands(self) -> list[str]:
        """The shell commands that building or serving this model comes to, for a dry run to show."""
        return []

    @cached_property
    def sample_digests(self) -> list[str | None]:
        return [
            digest_file(path) if path else None for path in (self.settings.samples, self.settings.expected)
        ]

    def taken_from(self, built: Mapping[str, Built]) -> object:
        """What the models that it needs add to its fingerprint."""
        return [built[name].manifest.inputs_digest for name in self.needs]

    def inputs_digest(self, built: Mapping[str, Built]) -> str:
        settings = self.settings
        return digest_of(
            self.fingerprint(),
            self.sample_digests,
            settings.model_dump(mode="json", include={"triton", "version", "max_batch_size"}),
            settings.tolerance.model_dump(mode="json", exclude_defaults=True),
            {output: digest_file(path) for output, path in settings.labels.items()},
            self.taken_from(built),
            self.project,
        )

    def manifest(self, built: Mapping[str, Built], **fields: Any) -> Manifest:
        paths = {"source", "samples", "expected", "labels", "plugins", "tokenizer"}
        return Manifest(
            tritonpack=__version__,
            inputs_digest=self.inputs_digest(built),
            project=self.project,
            fixed_version=self.settings.version,
            settings=self.settings.model_dump(mode="json", exclude_defaults=True, exclude=paths),
            **fields,
        )

    def customise(self, config: Config) -> tuple[Config, dict[str, bytes]]:
        """The config with the user's labels and `triton` table, and the label files."""
        labels = add_labels(config, self.settings.labels, f"models.{self.name}.labels")
        return apply_overrides(config, self.settings.triton, f"models.{self.name}.triton"), labels


def digest_of(*values: object) -> str:
    return digest_bytes(json.dumps([REVISION, *values], sort_keys=True).encode())
