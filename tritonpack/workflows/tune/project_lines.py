"""A setting as lines of the project file."""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Comment, Table, Whitespace

from tritonpack.errors import TritonpackError
from tritonpack.repository.config import Config
from tritonpack.workflows.build.ranges import toml_key
from tritonpack.workflows.tune.setting import Setting

Changes = dict[str, Any]
"""Keys of `[models.NAME.triton]`. A lower limit there keeps the engine that was measured."""

_NEXT_TABLE = re.compile(r"\n(?:[ \t]*\n)*(?:[ \t]*#.*\n)*[ \t]*\[")


def changes_for(setting: Setting, config: Config, written: Config) -> Changes:
    default = Setting.of(config)
    batcher: Changes = {}
    changes: Changes = {}
    if setting.max_batch_size != default.max_batch_size:
        changes["max_batch_size"] = setting.max_batch_size
    if setting.instances != default.instances:
        changes["instance_group"] = [{"count": setting.instances}]
    if setting.queue_delay_us != default.queue_delay_us:
        batcher["max_queue_delay_microseconds"] = setting.queue_delay_us
    preferred = setting.applied_to(config).dynamic_batching.preferred_batch_size
    if any(size not in preferred for size in written.dynamic_batching.preferred_batch_size):
        batcher["preferred_batch_size"] = list(preferred)
    return changes | ({"dynamic_batching": batcher} if batcher else {})


def format_lines(model: str, changes: Changes) -> str:
    lines = [f"{key} = {_inline(value).as_string()}" for key, value in changes.items()]
    return "\n".join([f"[models.{toml_key(model)}.triton]", *lines]) if lines else ""


def write_changes(path: Path, model: str, changes: Changes) -> None:
    """Every other key, each comment and the line ends stay as they are."""
    original = path.read_bytes().decode()
    mark = "\ufeff" if original.startswith("\ufeff") else ""
    text = original.removeprefix(mark).replace("\r\n", "\n")
    wanted = tomllib.loads(text)
    _merge(wanted, {"models": {model: {"triton": changes}}})
    if not (edited := next((one for one in _edits(text, model, changes) if _reads_as(one, wanted)), None)):
        fix = f"add these lines yourself:\n{format_lines(model, changes)}"
        raise TritonpackError(
            "the project file is laid out in a way that cannot be edited", where=path, fix=fix
        )
    _replace(path.resolve(), mark + (edited.replace("\n", "\r\n") if "\r\n" in original else edited))


def _edits(text: str, model: str, changes: Changes) -> Iterator[str]:
    """A new table goes in as text: tomlkit would put it under the comment that heads the next table."""
    if header := re.search(rf"(?m)^[ \t]*\[models\.{re.escape(toml_key(model))}\]", text):
        end = match.start() if (match := _NEXT_TABLE.search(text, header.end())) else len(text.rstrip())
        yield f"{text[:end]}\n\n{format_lines(model, changes)}" + (text[end:] or "\n")
    document = tomlkit.parse(text)
    _merge(document, {"models": {model: {"triton": changes}}})
    yield tomlkit.dumps(document)


def _merge(table: MutableMapping[str, Any], changes: Changes) -> None:
    for key, value in changes.items():
        if isinstance(value, dict) and key in table:
            _merge(table[key], value)
        elif key == "instance_group" and table.get(key):
            _merge(table[key][0], value[0])
        elif type(table) is dict:
            table[key] = value
        else:
            _set(table, key, _inline(value))


def _set(table: MutableMapping[str, Any], key: str, item: Any) -> None:
    """Above the blank lines and comments at the table's end, which belong to the next table."""
    body = table.value.body if isinstance(table, Table) else []
    trailing = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        trailing.append(body.pop())
    table[key] = item
    body.extend(reversed(trailing))


def _inline(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = ", ".join(f"{key} = {_inline(inner).as_string()}" for key, inner in value.items())
        return tomlkit.value(f"{{ {pairs} }}")
    if isinstance(value, list):
        return tomlkit.value(f"[{', '.join(_inline(item).as_string() for item in value)}]")
    return tomlkit.item(value)


def _reads_as(text: str, wanted: dict[str, Any]) -> bool:
    try:
        return tomllib.loads(text) == wanted
    except tomllib.TOMLDecodeError:
        return False


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode())
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
