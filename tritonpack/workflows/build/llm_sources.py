"""The files of a Hugging Face model, in a folder or on the hub. Weights are fetched only when needed."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import read_text
from tritonpack.model.impostors import refuse_impostor
from tritonpack.model.language_model import LLM_CONFIG, LanguageModel, reading_settings
from tritonpack.paths import is_dir, is_file
from tritonpack.progress import Event, Progress
from tritonpack.repository.digests import remembered_digest
from tritonpack.repository.layout import is_private
from tritonpack.workflows.build.hub import HUB_MODEL, hub_snapshot
from tritonpack.workflows.build.locations import public_address

TOKENIZER_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
MODEL_FILES = (*TOKENIZER_FILES, "*.safetensors")
ENGINE_FILES = (LLM_CONFIG, "rank*.engine", "rank*.safetensors")
_LEFT_OUT = ("*/*", "consolidated*")
_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.tiktoken")
_SHARD_LIST = "model.safetensors.index.json"
_GET_AGAIN = "download or copy the model again"


@dataclass(frozen=True)
class LlmSource:
    folder: Path
    repository: str | None = None
    """Its name on the hub, where `folder` is a snapshot that is named after its commit."""

    @classmethod
    def open(cls, location: str) -> "LlmSource":
        """Fetches no more than config.json."""
        if address := HUB_MODEL.fullmatch(location):
            snapshot = hub_snapshot(address["repo"], address["revision"], [LLM_CONFIG], _LEFT_OUT)
            return cls(snapshot, address["repo"])
        if "://" in location or not is_dir(Path(location)):
            fix = "name a folder, hf://owner/name or hf://owner/name@revision"
            problem = "this is neither a folder nor a Hugging Face model"
            raise UsageError(problem, where=public_address(location), fix=fix)
        return cls(Path(location))

    def fingerprint(self, patterns: tuple[str, ...]) -> object:
        if self.repository:
            return [self.repository, self.folder.name]
        return digests(self._present(patterns))

    def files(self, patterns: tuple[str, ...], progress: Progress) -> dict[str, Path]:
        if self.repository:
            progress(Event(f"fetching {self.repository}"))
            hub_snapshot(self.repository, self.folder.name, patterns, _LEFT_OUT)
        return self._present(patterns)

    def tokenizer_files(self, progress: Progress) -> dict[str, Path]:
        files = self.files(TOKENIZER_FILES, progress)
        if not (vocabularies := [path for name, path in files.items() if _matches(name, _VOCABULARIES)]):
            fix = "add the tokenizer's files, such as tokenizer.json, or name their folder in llm.tokenizer"
            raise TritonpackError("there is no tokenizer here", where=self.folder, fix=fix)
        for path in vocabularies:
            refuse_impostor(path, text_only=True)
        return files

    def _present(self, patterns: tuple[str, ...]) -> dict[str, Path]:
        return {
            path.name: path
            for path in sorted(self.folder.iterdir())
            if is_file(path)
            and _matches(path.name, patterns)
            and not (is_private(path.name) or _matches(path.name, _LEFT_OUT))
        }


def digests(files: dict[str, Path]) -> dict[str, str]:
    return {name: remembered_digest(path) for name, path in files.items()}


def require_weights(model: LanguageModel) -> None:
    """Refuse a folder whose download or copy is incomplete."""
    files = model.weight_files()
    if missing := sorted(_promised_files(model) - {file.name for file in files}):
        raise TritonpackError(f"{', '.join(missing[:5])}: missing", where=model.folder, fix=_GET_AGAIN)
    if not files:
        fix = "save the model in the safetensors format"
        raise TritonpackError("there is no .safetensors file here", where=model.folder, fix=fix)
    for file in files:
        refuse_impostor(file, text_only=True)
        if not model.engine and not _is_whole(file):
            raise TritonpackError("this file is cut short or damaged", where=file, fix=_GET_AGAIN)


def _promised_files(model: LanguageModel) -> set[str]:
    if model.engine:
        return {f"rank{rank}.engine" for rank in range(model.engine.limits.gpus)}
    if not is_file(path := model.folder / _SHARD_LIST):
        return set()
    with reading_settings(path):
        return set(map(str, json.loads(read_text(path, 2**28))["weight_map"].values()))


def _is_whole(safetensors: Path) -> bool:
    size = safetensors.stat().st_size
    with safetensors.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            tensors = json.loads(file.read(min(length, 2**27)))
            ends = [one["data_offsets"][1] for name, one in tensors.items() if name != "__metadata__"]
            return bool(8 + length + max(ends) <= size)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return False


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)
