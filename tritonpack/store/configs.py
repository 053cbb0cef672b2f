"""What the store reads from a config, and writes into it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tritonpack.repository.config import Config, format_config, parse_config, pin_versions
from tritonpack.store.ledger import ModelState

MARK_PARAMETER = "tritonpack_release"

GUARD = b"""# tritonpack is creating this model. Triton skips it while this file cannot be parsed.
# If this stays, run the same command again, or tritonpack rollback.
tritonpack_has_not_finished_publishing_this_model: true
"""


class NamedFile(NamedTuple):
    """A field that names a file, relative to `folder`."""

    message: Any
    field: str
    folder: str

    @property
    def path(self) -> str:
        return f"{self.folder}{getattr(self.message, self.field)}".removeprefix("./")

    def point_to(self, path: str) -> None:
        setattr(self.message, self.field, path.removeprefix(self.folder))


def named_files(config: Config) -> list[NamedFile]:
    return [named for named in _file_fields(config) if getattr(named.message, named.field)]


def _file_fields(config: Config) -> Iterator[NamedFile]:
    for output in config.output:
        yield NamedFile(output, "label_filename", "")
    for sample in config.model_warmup:
        for tensor in sample.inputs.values():
            yield NamedFile(tensor, "input_data_file", "warmup/")
    for state in config.sequence_batching.state:
        for initial in state.initial_state:
            yield NamedFile(initial, "data_file", "initial_state/")


def steps_of(config: Config) -> dict[str, tuple[int, ...]]:
    versions: dict[str, set[int]] = {}
    for step in config.ensemble_scheduling.step:
        versions.setdefault(step.model_name, set()).add(step.model_version)
    return {member: tuple(sorted(numbers)) for member, numbers in versions.items()}


def config_of(state: ModelState) -> Config:
    return parse_config(state.config.encode(), "the store's records")


def pinned_text(config: Config, versions: Iterable[int]) -> str:
    pin_versions(config, list(versions))
    return format_config(config).decode()


def bare(config: Config) -> Config:
    """A copy without what the store adds: the pins and the mark."""
    copy = type(config)()
    copy.CopyFrom(config)
    copy.ClearField("version_policy")
    copy.parameters.pop(MARK_PARAMETER, None)
    return copy
