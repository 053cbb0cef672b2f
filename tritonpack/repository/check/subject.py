"""One model under check: its config as Triton would hold it, and what has been found so far."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from tritonpack.errors import TritonpackError
from tritonpack.paths import is_dir, is_file
from tritonpack.repository.check.report import Finding, Severity
from tritonpack.repository.config import Config, schema
from tritonpack.repository.config_parser import ConfigSyntaxError, FieldLines, FieldPath
from tritonpack.repository.layout import is_private

Place = FieldPath | Path
"""A field of the config, or another file."""
Role = Literal["input", "output"]
ROLES: tuple[Role, ...] = ("input", "output")


@dataclass(frozen=True)
class Mode:
    config_only: bool
    strict: bool
    skip_private: bool
    gpu_memory: int | None = None


@dataclass
class Subject:
    name: str
    config_file: Path
    folder: Path
    mode: Mode
    config: Config = field(default_factory=schema.ModelConfig)
    lines: FieldLines = field(default_factory=FieldLines)
    findings: list[Finding] = field(default_factory=list)
    readable: bool = False
    settled: bool = False
    """Whether the backend's auto-completion is known to add nothing more to `config`."""
    served: list[int] | None = None
    """None where the versions are not known."""

    @cached_property
    def subfolders(self) -> list[str]:
        """In Triton's order."""
        if self.mode.config_only:
            return []
        names = (entry.name for entry in self.folder.iterdir() if is_dir(entry))
        return sorted(name for name in names if not (self.mode.skip_private and is_private(name)))

    @property
    def failed(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def batches(self) -> bool:
        return bool(self.config.max_batch_size > 0)

    @property
    def may_be_tensorrt(self) -> bool:
        undecided = not (self.config.backend or self.config.platform)
        return undecided or bool(self.config.platform == "tensorrt_plan")

    def lists_all(self, role: Role) -> bool:
        """Whether no tensor can be added. Only Python code adds to a list that is not empty."""
        return self.settled or bool(getattr(self.config, role) and self.config.backend != "python")

    def tensors(self, role: Role) -> Iterator[tuple[FieldPath, Any]]:
        return listed(self.config, (), role)

    def error(self, place: Place, problem: str, fix: str) -> None:
        self.add("error", place, problem, fix)

    def warn(self, place: Place, problem: str, fix: str) -> None:
        self.add("warning", place, problem, fix)

    def add(self, severity: Severity, place: Place, problem: str, fix: str, line: int | None = None) -> None:
        file, line = (place, line) if isinstance(place, Path) else (self.config_file, self.lines.of(place))
        self.findings.append(
            Finding(
                severity=severity,
                model=as_text(self.name),
                file=as_text(file),
                line=line,
                problem=as_text(problem),
                fix=as_text(fix),
            )
        )

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Record what the block raises about `file`, and carry on."""
        try:
            yield
        except TritonpackError as error:
            for one in error.each():
                if isinstance(one, ConfigSyntaxError):
                    self.add("error", file, one.problem, one.fix, one.line)
                else:
                    self.error(Path(one.where or file), one.problem, one.fix)
        except OSError as error:
            problem = f"this cannot be read: {error.strerror or error}"
            self.error(Path(error.filename or file), problem, "check its name and its permissions")

    def find_file(self, place: FieldPath, name: str, within: Path) -> Path | None:
        """The file that a field names, or None once its absence is recorded."""
        path = within / name
        if name.startswith("/") or _climbs_out(name):
            self.error(place, f'"{name}" lies outside {within.name}/', f"move the file into {within}")
        elif self.mode.config_only:
            return None
        elif self.mode.skip_private and any(is_private(part) for part in Path(name).parts if part != ".."):
            self.error(place, f'"{name}" is a private name, which is never published', "rename the file")
        elif not is_file(path):
            self.error(place, f'the file "{name}" is missing', f"put it at {path}")
        else:
            return path
        return None


def listed(message: Any, place: FieldPath, name: str) -> Iterator[tuple[FieldPath, Any]]:
    """The items of a repeated field, each with its place."""
    return (((*place, name, index), item) for index, item in enumerate(getattr(message, name)))


def repeats(named: Iterable[tuple[FieldPath, Any]]) -> Iterator[tuple[FieldPath, Any]]:
    """The entries whose value has come before."""
    seen: Counter[Any] = Counter()
    for place, value in named:
        seen[value] += 1
        if seen[value] > 1:
            yield place, value


def as_text(value: object) -> str:
    """File names need not be UTF-8, and JSON must be."""
    return str(value).encode(errors="backslashreplace").decode()


def _climbs_out(name: str) -> bool:
    depth = 0
    for part in Path(name).parts:
        depth += -1 if part == ".." else 1
        if depth < 0:
            return True
    return False
