"""A sweep as CSV, and as a page that needs no other file."""

import csv
import io
from importlib.resources import files

import jinja2

from tritonpack.endpoint.load.results import Point
from tritonpack.workflows.bench.charts import draw_charts
from tritonpack.workflows.bench.report import Benchmark

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def to_csv(benchmark: Benchmark) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["model", "protocol", *Point.model_fields])
    for point in benchmark.points:
        writer.writerow(map(_inert, [benchmark.model, benchmark.protocol, *point.model_dump().values()]))
    return text.getvalue()


def to_html(benchmark: Benchmark) -> str:
    source = files("tritonpack.workflows.bench").joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
    return page.render(bench=benchmark, charts=draw_charts(benchmark))


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
