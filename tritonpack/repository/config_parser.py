"""Parse protobuf text by the rules of Triton's C++ parser, and remember where each field stands.

Python's own parser accepts text that Triton refuses (`+4`, `1_0`, a no-break space, `"C:\\models"`), refuses
some that Triton accepts, and stops at the first fault.
"""

import codecs
from bisect import bisect_right
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tritonpack.errors import TritonpackError, raise_all, suggest
from tritonpack.repository.config_tokens import TOKEN, is_string, read_scalar, read_string, unexpected

FieldPath = tuple[str | int, ...]
"""Field names, list positions and map keys from the top, such as `("input", 0, "dims")`."""

_MAX_FAULTS = 20
_CLOSERS = {"{": "}", "<": ">"}
_MARKS = {
    codecs.BOM_UTF8: "starts with a byte-order mark",
    codecs.BOM_UTF16_LE: "is UTF-16 text",
    codecs.BOM_UTF16_BE: "is UTF-16 text",
}


class ConfigSyntaxError(TritonpackError):
    def __init__(self, problem: str, *, file: object, line: int, fix: str) -> None:
        super().__init__(problem, where=f"{file}:{line}", fix=fix)
        self.line = line


class FieldLines:
    """The line on which each field of a parsed text stands."""

    def __init__(self, text: str = "") -> None:
        self._text = text
        self.offsets: dict[FieldPath, int] = {}

    def of(self, path: FieldPath) -> int | None:
        """For a field that is not written, the line of the nearest one around it."""
        while path and path not in self.offsets:
            path = path[:-1]
        return self.at(self.offsets[path]) if path else None

    def at(self, offset: int) -> int:
        return bisect_right(self._line_ends, offset) + 1

    @cached_property
    def _line_ends(self) -> list[int]:
        return list(accumulate(len(line) + 1 for line in self._text.split("\n")))


def parse_text(content: bytes, message: Any, where: object) -> FieldLines:
    """Fill `message`, or raise every fault up to the first that hides the structure of the rest."""
    for mark, problem in _MARKS.items():
        if content.startswith(mark):
            fix = "save it as UTF-8 with no byte-order mark"
            raise ConfigSyntaxError(f"this file {problem}, which Triton refuses", file=where, line=1, fix=fix)
    parser = _Parser(content.decode("latin-1"), where)
    with suppress(_GiveUp):
        parser.read_fields(message, (), closer="")
    raise_all(parser.faults)
    return parser.lines


class _GiveUp(Exception):  # noqa: N818
    pass


class _Parser:
    """Recursion follows the schema, so no text can nest it deeply."""

    def __init__(self, text: str, where: object) -> None:
        self.lines = FieldLines(text)
        self.faults: list[TritonpackError] = []
        self._where = where
        self._tokens = TOKEN.finditer(text)
        self._open: list[Any] = []
        self._token, self._offset = "", 0
        self._take()

    def read_fields(self, message: Any, path: FieldPath, closer: str) -> None:
        opened_at = self._offset
        self._open.append(message.DESCRIPTOR)
        written: set[str] = set()
        while self._token != closer:
            if not self._token:
                self._give_up(TritonpackError("this block is never closed", fix=f"add {closer}"), opened_at)
            self._read_field(message, path, written)
            _ = self._skip(";") or self._skip(",")
        self._open.pop()
        self._take()

    def _read_field(self, message: Any, path: FieldPath, written: set[str]) -> None:
        field = message.DESCRIPTOR.fields_by_name.get(self._token)
        if field is None:
            self._skip_unknown_field(path)
            return
        path = (*path, field.name)
        self.lines.offsets.setdefault(path, self._offset)
        if not field.is_repeated:
            self._refuse_second_value(message, field, written)
        self._take()
        if not self._skip(":") and field.message_type is None:
            self._give_up(unexpected(self._token, f"a colon after {field.name}"))
        if not (field.is_repeated and self._skip("[")):
            self._read_value(message, field, path)
        elif not self._skip("]"):
            self._read_list(message, field, path)

    def _read_list(self, message: Any, field: Any, path: FieldPath) -> None:
        self._read_value(message, field, path)
        while not self._skip("]"):
            comma_at = self._offset
            if not self._skip(","):
                self._give_up(unexpected(self._token, f"a comma or ] in the list of {field.name}"))
            if self._token == "]":
                self._note(TritonpackError("this list ends with a comma", fix="delete the comma"), comma_at)
            else:
                self._read_value(message, field, path)

    def _read_value(self, message: Any, field: Any, path: FieldPath) -> None:
        held, offset = getattr(message, field.name), self._offset
        if field.message_type is None:
            self._read_plain_value(message, field, path)
        elif not field.is_repeated:
            held.SetInParent()
            self._read_block(held, field, path)
        elif field.message_type.GetOptions().map_entry:
            entry = held.GetEntryClass()()
            self._read_block(entry, field, (*path, ""))
            self.lines.offsets[(*path, entry.key)] = offset
            if entry.DESCRIPTOR.fields_by_name["value"].message_type:
                held[entry.key].CopyFrom(entry.value)
            else:
                held[entry.key] = entry.value
        else:
            path = (*path, len(held))
            self.lines.offsets[path] = offset
            self._read_block(held.add(), field, path)

    def _read_block(self, message: Any, field: Any, path: FieldPath) -> None:
        if self._token not in _CLOSERS:
            self._give_up(unexpected(self._token, f"a block in braces for {field.name}"))
        self.read_fields(message, path, _CLOSERS[self._take()])

    def _read_plain_value(self, message: Any, field: Any, path: FieldPath) -> None:
        offset, first = self._offset, self._token
        try:
            is_text = field.cpp_type == FieldDescriptor.CPPTYPE_STRING
            value = self._read_text(field) if is_text else read_scalar(self._take_signed(), field)
        except TritonpackError as fault:
            one_word = first[:1].isascii() and (len(first) > 1 or first.isalnum())
            (self._note if one_word else self._give_up)(fault, offset)
            return
        if field.is_repeated:
            self.lines.offsets[(*path, len(getattr(message, field.name)))] = offset
            getattr(message, field.name).append(value)
        else:
            setattr(message, field.name, value)

    def _read_text(self, field: Any) -> str:
        literals = []
        while is_string(self._token):
            literals.append(self._take())
        if not literals:
            raise unexpected(self._take(), f"a string in quotes for {field.name}")
        return read_string(literals)

    def _refuse_second_value(self, message: Any, field: Any, written: set[str]) -> None:
        """A plain field that still has its default may be set again, except in a map's entry."""
        rival = field.containing_oneof and message.WhichOneof(field.containing_oneof.name)
        if rival and rival != field.name:
            self._note(
                TritonpackError(f"{field.name} and {rival} exclude each other", fix="keep one of them")
            )
        elif field.name in written and (
            field.has_presence or message.DESCRIPTOR.GetOptions().map_entry or getattr(message, field.name)
        ):
            self._note(TritonpackError(f"{field.name} is written twice", fix="keep one of them"))
        written.add(field.name)

    def _skip_unknown_field(self, path: FieldPath) -> None:
        name, known = self._token, self._open[-1].fields_by_name
        if not (name.isascii() and name.isidentifier()):
            fix = "check the braces, brackets and commas here; a config is not JSON or YAML"
            self._give_up(unexpected(name, "the name of a field", fix))
        block = next((part for part in reversed(path) if part and isinstance(part, str)), "a config")
        problem = f'{block} has no field "{name[:80]}"'
        if any(name in outer.fields_by_name for outer in self._open):
            self._give_up(TritonpackError(problem, fix=f"close the block of {block} before it"))
        self._note(TritonpackError(problem, fix=suggest(name[:80], known)))
        self._take()
        if not self._skip(":") and self._token not in ("{", "<", "["):
            raise _GiveUp
        depth = 0
        while token := self._take_signed():
            depth += (token in ("{", "<", "[")) - (token in ("}", ">", "]"))
            if depth <= 0 and not is_string(self._token):
                return

    def _take(self) -> str:
        taken = self._token
        if match := next(self._tokens, None):
            self._token, self._offset = match[1], match.start(1)
        return taken

    def _take_signed(self) -> str:
        return "-" + self._take() if self._skip("-") else self._take()

    def _skip(self, symbol: str) -> bool:
        return self._token == symbol and bool(self._take())

    def _note(self, fault: TritonpackError, offset: int | None = None) -> None:
        line = self.lines.at(self._offset if offset is None else offset)
        self.faults.append(ConfigSyntaxError(fault.problem, file=self._where, line=line, fix=fault.fix))
        if len(self.faults) == _MAX_FAULTS:
            raise _GiveUp

    def _give_up(self, fault: TritonpackError, offset: int | None = None) -> None:
        self._note(fault, offset)
        raise _GiveUp
