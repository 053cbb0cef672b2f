"""Where the curves of a sweep fall in a drawing. `page.html` draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tritonpack.workflows.bench.report import Benchmark, figure

_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 464, 12, 252
_INSET, _LABEL_WIDTH = 16, 36
_TICKS = 5


class Dot(NamedTuple):
    x: float
    y: float
    text: str
    is_best: bool


@dataclass(frozen=True)
class Chart:
    title: str
    curves: dict[str, list[Dot]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    budget_y: float | None
    frame = (_LEFT, _RIGHT, _TOP, _BOTTOM)


def draw_charts(benchmark: Benchmark) -> list[Chart]:
    latencies = {"p50": "p50_ms", "p95": "p95_ms", "p99": "p99_ms"}
    return [
        _chart(benchmark, "Throughput, inferences/s", {"throughput": "throughput"}, None),
        _chart(benchmark, "Latency, ms", latencies, benchmark.latency_budget_ms),
    ]


def _chart(benchmark: Benchmark, title: str, fields: dict[str, str], budget: float | None) -> Chart:
    points = {getattr(point, benchmark.load_name): point for point in benchmark.points}
    places = _spread(sorted(points))
    values = [getattr(point, field) or 0 for point in points.values() for field in fields.values()]
    budget = budget if budget and budget < 3 * max(values) else None  # a far one would flatten the curves
    ticks = _round_ticks(max(*values, budget or 0) or 1)

    def height(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / ticks[-1], 1)

    curves = {
        name: [
            Dot(
                x,
                height(value),
                f"{name} {figure(value)} at {points[level].label}",
                points[level] == benchmark.best,
            )
            for level, x in places.items()
            if (value := getattr(points[level], field)) is not None
        ]
        for name, field in fields.items()
    }
    y_ticks = [(height(tick), f"{tick:,.8g}") for tick in ticks]
    return Chart(title, curves, _readable_ticks(places), y_ticks, height(budget) if budget else None)


def _spread(levels: Sequence[float]) -> dict[float, float]:
    """On a logarithmic axis if the steps grow."""
    growing = len(levels) > 2 and levels[-1] - levels[-2] > 1.5 * (levels[1] - levels[0])
    scaled = [math.log(level) if growing else level for level in levels]
    span, width = scaled[-1] - scaled[0], _RIGHT - _LEFT - 2 * _INSET
    return {
        level: round(_LEFT + _INSET + width * ((value - scaled[0]) / span if span else 1 / 2), 1)
        for level, value in zip(levels, scaled, strict=True)
    }


def _readable_ticks(places: dict[float, float]) -> list[tuple[float, str]]:
    ticks: list[tuple[float, str]] = []
    for level, x in places.items():
        if not ticks or x - ticks[-1][0] >= _LABEL_WIDTH:
            ticks.append((x, f"{level:,.8g}"))
    return ticks


def _round_ticks(highest: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10(highest / _TICKS))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * _TICKS >= highest)
    return [step * number for number in range(math.ceil(highest / step) + 1)]
