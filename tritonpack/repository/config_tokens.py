"""The words and values of protobuf text, as the C++ tokenizer inside Triton reads them.

Text here is the file's bytes decoded as Latin-1, so that one character is one byte.
"""

import re
import unicodedata
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tritonpack.errors import TritonpackError, suggest

TEMPLATE = re.compile(r"\$\{[^{}\n]{0,200}\}|\{\{[^{}\n]{0,200}\}\}|\{%[^{}\n]{0,200}%\}")
TOKEN = re.compile(
    rf"""(?:[ \t\n\r\v\f]++|\#[^\n\0]*+)*+
    (   [A-Za-z_]\w*+
      | \.?\d(?:[eE][+-]|[\w.])*+
      | "(?:[^"\\\n\0]|\\[^\n\0])*+" | '(?:[^'\\\n\0]|\\[^\n\0])*+'
      | {TEMPLATE.pattern} | [\x80-\xff]++ | . | \Z
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
"""The last token is empty."""

_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|(0[0-7]*)|([1-9][0-9]{0,30}))")
_FLOAT = re.compile(
    r"(-?(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?)f?|(-?(?:inf|infinity|nan))", re.I | re.ASCII
)
_ESCAPE = re.compile(
    r"(?:\\u[0-9a-fA-F]{4})+|\\U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{1,2}|\\[0-7]{1,3}|\\.",
    re.DOTALL,
)
_LETTER_ESCAPES = dict(zip("abfnrtv\\?'\"", "\a\b\f\n\r\t\v\\?'\"", strict=True))
_BOOLEANS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
_MISPLACED = {
    "/": ('"/" starts no comment here', "start comments with #"),
    '"': ("this string is not closed on its line", "add the closing quote"),
    "'": ("this string is not closed on its line", "add the closing quote"),
    "\0": ("this line holds a NUL byte", "save the file as UTF-8 text"),
}


def is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "\"'"


def unexpected(token: str, wanted: str, fix: str = "") -> TritonpackError:
    """The error for a token that is not what was `wanted`, naming the cause where the token shows it."""
    shown = token[:80].encode("latin-1").decode(errors="replace")
    if TEMPLATE.fullmatch(token):
        problem, fix = f"{shown} is an unfilled template", "replace it with its value"
    elif token in _MISPLACED:
        problem, fix = _MISPLACED[token]
    elif shown[:1] == "\ufffd":
        problem, fix = f"byte 0x{ord(token[0]):02X} is not UTF-8 text", "retype it, and save as UTF-8"
    elif shown and not " " <= shown[0] <= "~":
        name = unicodedata.name(shown[0], "control character").lower()
        problem = f"Triton cannot read U+{ord(shown[0]):04X} ({name}) outside a string or comment"
        fix = "retype it as a plain quote, space or hyphen, or delete it"
    else:
        problem = f"expected {wanted}, but found {shown or 'the end of the file'}"
    return TritonpackError(problem, fix=fix or f"write {wanted}")


def read_scalar(token: str, field: Any) -> bool | int | float:
    """The value of a field that is no string or message. A minus sign is part of `token`."""
    number = _integer(token)
    if field.cpp_type == FieldDescriptor.CPPTYPE_ENUM:
        return _enum(token, number, field)
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        if token in _BOOLEANS or (number in (0, 1) and token[0] != "-"):
            return _BOOLEANS.get(token, bool(number))
        raise unexpected(token, f"true or false for {field.name}")
    if (allowed := _INTEGER_RANGES.get(field.cpp_type)) is None:
        if match := _FLOAT.fullmatch(token):
            return float(match[1] or match[2])
        raise unexpected(token, f"a number for {field.name}")
    if number is None:
        raise unexpected(token, f"a whole number for {field.name}", "write plain digits, with no quotes")
    if number not in allowed or (token[0] == "-" and allowed.start == 0):
        raise unexpected(token, f"a number from {allowed.start} to {allowed.stop - 1} for {field.name}")
    return number


def read_string(tokens: list[str]) -> str:
    """Neighbouring literals join. Triton lets bytes that are not UTF-8 pass, and Python cannot hold them."""
    content = "".join(_ESCAPE.sub(_unescape, token[1:-1]) for token in tokens)
    return content.encode("latin-1").decode(errors="replace")


def _integer(token: str) -> int | None:
    if not (match := _INTEGER.fullmatch(token)):
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    return int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)


def _enum(token: str, number: int | None, field: Any) -> int:
    values = field.enum_type.values_by_name
    if token in values:
        return int(values[token].number)
    if number is not None and number in _INTEGER_RANGES[FieldDescriptor.CPPTYPE_INT32]:
        return number
    bare = token.strip("\"'")
    meant = next((name for name in values if name.endswith("_" + bare.upper())), bare.upper()[:80])
    fix = f"write {bare} with no quotes" if bare in values else suggest(meant, values)
    raise unexpected(token, f"a value of {field.name}", fix)


def _unescape(match: re.Match[str]) -> str:
    kind, digits = match[0][1], match[0][2:]
    if kind in _LETTER_ESCAPES:
        return _LETTER_ESCAPES[kind]
    if kind in "01234567":
        return chr(int(kind + digits, 8) % 256)
    if not digits:
        raise TritonpackError(f"\\{kind} is no escape in a string", fix="write each backslash twice")
    if kind == "x":
        return chr(int(digits, 16))
    code_units = bytes.fromhex(digits.replace("\\u", ""))
    return (
        code_units.decode("utf-16-be" if kind == "u" else "utf-32-be", "replace").encode().decode("latin-1")
    )
