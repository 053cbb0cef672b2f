"""Read `tritonpack.toml`, and report all its mistakes at once."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from tritonpack.errors import ManyErrors, TritonpackError, UsageError, suggest
from tritonpack.files import read_text
from tritonpack.paths import is_file
from tritonpack.project.fleet import Fleet
from tritonpack.project.models import Model
from tritonpack.project.targets import Target
from tritonpack.project.values import Location
from tritonpack.records import Settings

PROJECT_FILE = "tritonpack.toml"
MAX_PROJECT_BYTES = 2**22
MAX_DEPTH = 32
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?m)(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{MAX_DEPTH}}}")
"""tomllib's time and memory grow with the square of a dotted key's parts."""

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=200)]

_QUOTES = "put the value in quotes"
_FIXES = {
    "string_type": _QUOTES,
    "int_type": "write a whole number, without quotes",
    "tuple_type": "write a list, in [brackets]",
    "missing": "add that key",
}


class Project(Settings):
    project: Name | None = Field(None, description="The owner of these models in a shared store")
    models: dict[Name, Model] = Field({}, description="What to build, by name")
    targets: dict[Name, Target] = Field({}, description="Where to deploy, by name")
    cache: Location | None = Field(None, description="A store through which machines share plans")
    fleet: Fleet | None = Field(None, description="Where to build for GPUs that this machine lacks")

    def built_for(self, target: Target) -> "Project":
        """With a plan for each of the target's GPUs, where this machine's own will not do."""
        if len(target.gpus) < 2 and not self.fleet:
            return self
        models = {
            name: model.model_copy(update={"gpus": model.gpus or target.gpus})
            for name, model in self.models.items()
        }
        fleet = self.fleet and self.fleet.model_copy(
            update={"image": self.fleet.image or _image_for([target])}
        )
        return self.model_copy(update={"models": models, "fleet": fleet})

    @property
    def builder_image(self) -> str | None:
        return (self.fleet.image or _image_for(self.targets.values())) if self.fleet else None

    def target(self, name: str) -> Target:
        if name not in self.targets:
            fix = suggest(name, self.targets) if self.targets else f"add a [targets.{name}] table"
            raise UsageError(f'there is no target "{name}"', where=PROJECT_FILE, fix=fix)
        return self.targets[name]


def _image_for(targets: Iterable[Target]) -> str | None:
    """NVIDIA's TensorRT and Triton images of one month hold the same TensorRT."""
    releases = {target.triton for target in targets if target.triton}
    return f"nvcr.io/nvidia/tensorrt:{releases.pop()}-py3" if len(releases) == 1 else None


def load_project(folder: Path | str = ".") -> Project:
    path = Path(folder) / PROJECT_FILE
    if not is_file(path):
        fix = "run  tritonpack init MODEL.onnx,  or name the project's folder with -C"
        raise UsageError("there is no project file", where=path, fix=fix)
    try:
        fields = _parse(read_text(path, MAX_PROJECT_BYTES))
    except TritonpackError as error:
        raise UsageError(error.problem, where=path, fix=error.fix) from error
    except ValueError as error:
        fix = "correct that line; use no curly quotes or no-break spaces, and put a Windows path in 'single' quotes"
        raise UsageError(f"this is not valid TOML: {error}", where=path, fix=fix) from error
    return validate(Project, fields, where=path, folder=path.parent)


def _parse(text: str) -> dict[str, Any]:
    with suppress(RecursionError):
        if not _DEEP_KEY.search(text) and _depth(fields := tomllib.loads(text)) <= MAX_DEPTH:
            return fields
    problem = f"this file nests tables or lists more than {MAX_DEPTH} deep"
    raise TritonpackError(problem, fix="check that it is the right file")


def _depth(value: object) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def find_target(name: str, folder: Path | str = ".") -> tuple[Project, Target] | None:
    """The target of this name, if the argument can be one and the folder has a project that defines it."""
    if re.search(r"[:/\\]", name) or not is_file(Path(folder) / PROJECT_FILE):
        return None
    project = load_project(folder)
    return (project, project.targets[name]) if name in project.targets else None


def validate[SettingsT: Settings](
    kind: type[SettingsT], fields: object, *, where: object = "", folder: Path = Path()
) -> SettingsT:
    """Settings from plain values, with paths taken from `folder`."""
    try:
        return kind.model_validate(fields, context={"folder": folder})
    except ValidationError as error:
        raise ManyErrors(_mistake(kind, detail, where) for detail in error.errors()) from None
    except RuntimeError as error:  # pathlib's, which pydantic lets pass
        problem = "a path starts with ~ and a user whose home folder is not known"
        raise UsageError(problem, where=where, fix="write ~/ for your own, or the whole path") from error


def _mistake(root: type[BaseModel], detail: ErrorDetails, where: object) -> UsageError:
    path = [str(part) for part in detail["loc"] if part != "[key]"]
    key = ".".join(path)
    if detail["type"] == "extra_forbidden":
        # The value is never shown: it may be a secret that was put here by mistake.
        return UsageError(
            f"{key}: unknown key", where=where, fix=suggest(path[-1], _keys_at(root, path[:-1]))
        )
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if detail["loc"][-1:] == ("[key]",):
        problem = "a name may hold only letters, digits, '.', '_' and '-', and starts with a letter or digit"
    elif isinstance(detail["input"], str | int | float) and not {"headers", "command"} & set(path):
        problem += f", but is {detail['input']!r}"
    fix = _FIXES.get(detail["type"], "correct it; docs/project-file.md lists every key")
    return UsageError(f"{key}: {problem}" if key else problem, where=where, fix=fix)


def _keys_at(table: type[BaseModel], path: list[str]) -> list[str]:
    parts = iter(path)
    for part in parts:
        annotation = table.model_fields[part].annotation
        table = next(_tables_in(annotation))
        if getattr(annotation, "__origin__", None) in (dict, tuple):
            next(parts, None)
    return list(table.model_fields)


def _tables_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _tables_in(argument)
