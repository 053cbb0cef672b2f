"""NVIDIA's model folders, which the user copies from the Triton image."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tritonpack.errors import UsageError
from tritonpack.files import read_text
from tritonpack.paths import is_file
from tritonpack.repository.config import CONFIG, Config, parse_config
from tritonpack.repository.layout import is_private

IN_THE_IMAGE = Path("/app/all_models")
OWN_FOLDER = "@version/"
"""Starts a path that entry.py completes."""

_ENTRY = Path(__file__).with_name("entry.py")
_HOLE = re.compile(r"\$\{(\w+)\}")
_COPY_THEM = (
    f"copy {IN_THE_IMAGE} out of the Triton image that will serve it, and name it in llm.server_files"
)


@dataclass(frozen=True)
class Template:
    folder: Path

    @classmethod
    def find(cls, root: Path | None, layout: str, name: str) -> "Template":
        """`root` may be all_models itself, or the layout's folder in it."""
        root = root or IN_THE_IMAGE
        for folder in (root / layout / name, root / name):
            if is_file(folder / CONFIG):
                return cls(folder)
        raise UsageError(f"NVIDIA's {layout}/{name}/{CONFIG} is not here", where=root, fix=_COPY_THEM)

    def fill(self, values: Mapping[str, object]) -> Config:
        """A string with no value is left empty, which NVIDIA's code takes for "use the default"."""
        path = self.folder / CONFIG
        text = re.sub(r"(?m)^[ \t]*#.*", "", read_text(path))
        text = _HOLE.sub(lambda hole: str(values.get(hole[1], hole[0])), text)
        text = re.sub(f'"{_HOLE.pattern}"', '""', text)
        if holes := sorted(set(_HOLE.findall(text))):
            problem = f"this template needs values that tritonpack does not know: {', '.join(holes)}"
            raise UsageError(problem, where=path, fix="write them into your copy of the template")
        return parse_config(text.encode(), path)

    def code(self, *, must_mention: str = "TritonPythonModel") -> dict[str, Path]:
        """The files for a version folder: NVIDIA's Python, behind the entry that completes paths."""
        version = self.folder / "1"
        if not is_file(version / "model.py"):
            raise UsageError("NVIDIA's 1/model.py is not here", where=self.folder, fix=_COPY_THEM)
        if must_mention not in read_text(version / "model.py"):
            problem = f"this is not the file that TensorRT-LLM 1.2 or later has here: it lacks {must_mention}"
            raise UsageError(problem, where=version / "model.py", fix=_COPY_THEM)
        names = (path.relative_to(version) for path in sorted(version.rglob("*.py")))
        files = {name.as_posix(): version / name for name in names if not any(map(is_private, name.parts))}
        return files | {"nvidia_model.py": files["model.py"], "model.py": _ENTRY}
