"""Read the levels of a sweep, and check the other numbers that a measurement takes."""

import math
from collections.abc import Sequence

from tritonpack.endpoint.load.results import Load
from tritonpack.errors import UsageError

Levels = str | float | Sequence[float]
"""Numbers, or text such as `1,4,16` or `1:16:2`."""

_DEFAULT_CONCURRENCY = "1,4,16,64"
_MOST_LEVELS, _MOST_CLIENTS, _HIGHEST_RATE = 200, 10_000, 1_000_000


def read_loads(concurrency: Levels | None, rate: Levels | None) -> list[Load]:
    if rate is not None:
        if concurrency is not None:
            raise UsageError("both --concurrency and --rate were given", fix="sweep one of them")
        return [Load(rate=level) for level in _read("--rate", rate, _HIGHEST_RATE)]
    levels = _read(
        "--concurrency", _DEFAULT_CONCURRENCY if concurrency is None else concurrency, _MOST_CLIENTS
    )
    if broken := [level for level in levels if level != int(level)]:
        raise UsageError(f"--concurrency has {broken[0]:g}, which is no count", fix="write whole numbers")
    return [Load(concurrency=int(level)) for level in levels]


def require_positive(values: dict[str, float | None]) -> None:
    for flag, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"{flag} is {value:g}", fix="give a number above 0")


def _read(flag: str, given: Levels, highest: int) -> list[float]:
    text = (
        ",".join(map(str, given))
        if isinstance(given, Sequence) and not isinstance(given, str)
        else str(given)
    )
    try:
        levels = list(dict.fromkeys(level for part in text.split(",") for level in _expand(part)))
    except (ValueError, ArithmeticError):
        fix = "write a list such as  1,4,16  or START:END:STEP, such as  1:16:2"
        raise UsageError(f'{flag} "{text}" is neither a list nor a rising range', fix=fix) from None
    if len(levels) > _MOST_LEVELS:
        raise UsageError(f'{flag} "{text}" has more than {_MOST_LEVELS} points', fix="take larger steps")
    if outside := [level for level in levels if not 0 < level <= highest]:
        raise UsageError(f"{flag} has {outside[0]:g}", fix=f"keep above 0 and up to {highest:,}")
    return levels


def _expand(part: str) -> list[float]:
    numbers = [float(number) for number in part.split(":")]
    if len(numbers) == 1:
        return numbers
    start, end, step = numbers if len(numbers) > 2 else [*numbers, 1]
    if step <= 0 or end < start:
        raise ValueError(part)
    steps = int(round((end - start) / step, 6))
    return [round(start + number * step, 6) for number in range(min(steps, _MOST_LEVELS) + 1)]
