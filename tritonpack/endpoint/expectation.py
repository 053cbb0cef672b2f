"""What a server should serve under one name."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tritonpack.model.answers import Answers
from tritonpack.model.signature import Signature
from tritonpack.paths import is_file
from tritonpack.repository.config import Config
from tritonpack.repository.layout import model_folders
from tritonpack.repository.manifest import ANSWERS
from tritonpack.repository.served import served_signature
from tritonpack.store.served import ServedModel

_READS_AT_ONCE = 8


@dataclass(frozen=True)
class Expectation:
    """Whatever is left out is not checked."""

    name: str
    signature: Signature | None = None
    answers: Answers | None = None
    versions: tuple[int, ...] = ()
    """The versions that must be ready. Requests go to the highest."""
    mark: str | None = None
    """Of the release, as its config carries it."""
    samples: Path | None = None
    """The user's own, which take the place of the stored answers."""
    expected: Path | None = None

    @property
    def version(self) -> str:
        return str(max(self.versions)) if self.versions else ""


def declared_signature(config: Config) -> Signature | None:
    """None for a config that leaves its tensors to Triton's auto-completion."""
    tensors = [*config.input, *config.output]
    complete = config.input and config.output and all(tensor.dims and tensor.data_type for tensor in tensors)
    return served_signature(config) if complete else None


def from_repository(repository: Path) -> list[Expectation]:
    """Versions are left open: a store gives a built model its own number."""
    expectations = []
    for model in model_folders(repository):
        path = model.path / str(max(model.served_versions, default=0)) / ANSWERS
        answers = Answers.read(path) if is_file(path) else None
        expectations.append(Expectation(model.name, declared_signature(model.config), answers))
    return expectations


def from_release(models: Iterable[ServedModel]) -> list[Expectation]:
    """With the answers stored beside each model's newest version."""

    def expect(model: ServedModel) -> Expectation:
        version = max(model.versions)
        content = model.read(version, ANSWERS)
        answers = (
            Answers.parse(content, f"{model.store}/{model.name}/{version}/{ANSWERS}") if content else None
        )
        return Expectation(
            model.name, declared_signature(model.config), answers, tuple(model.versions), model.mark or None
        )

    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        return list(pool.map(expect, models))
