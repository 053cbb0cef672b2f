import csv
from array import array

import numpy as np
import pytest

from tritonpack.endpoint.load.capacity import find_capacity
from tritonpack.endpoint.load.orders import Tally
from tritonpack.endpoint.load.results import Point
from tritonpack.endpoint.load.server_counts import ServerCounts, means_between
from tritonpack.endpoint.load.window import Window
from tritonpack.workflows.bench.export import to_csv, to_html
from tritonpack.workflows.bench.levels import read_loads
from tritonpack.workflows.bench.report import Benchmark


def window(ends, latency, now):
    filled = Window(0)
    filled.add([Tally(array("d", ends), array("d", np.broadcast_to(latency, len(ends))))], now)
    return filled


def test_steady_traffic_is_stable_and_a_drift_is_not():
    steady = np.linspace(0.001, 1, 1000)
    assert window(steady, 0.01, 1).is_stable(0.03)
    assert not window(steady**2, 0.01, 1).is_stable(0.03)
    assert not window(steady, steady, 1).is_stable(0.03)
    assert not window(steady[::50], 0.01, 1).is_stable(0.03)


def test_an_unfinished_request_does_not_lower_the_rate_and_a_stall_does():
    assert window([1, 2], 1, 2.9).requests_per_second() == 1
    assert window([1, 2], 1, 11).requests_per_second() == 0.2


def test_a_hiccup_is_no_backlog():
    ends = np.linspace(0.001, 0.9, 900)
    assert not window(ends, 0.0005, 1).is_behind(1000)
    assert window(ends, ends / 10, 1).is_behind(1000)


def test_statistics_that_fall_are_left_out():
    early, late = ServerCounts(10, 10, 10, 0, 0), ServerCounts(30, 30, 15, 40_000_000, 20_000_000)
    assert means_between(early, late) == {"queue_ms": 2, "compute_ms": 1, "mean_batch_size": 4}
    assert means_between(late, early) == {}


@pytest.mark.parametrize("start", [1, 30, 500])
def test_capacity_is_found_from_any_start(start):
    def measure(clients):
        latency = 5 + clients / 8
        return Point(concurrency=clients, throughput=1000 * clients / latency, p95_ms=latency)

    assert (
        measure(120).throughput
        >= find_capacity(measure, 20, start).throughput
        > 0.97 * measure(120).throughput
    )
    assert not find_capacity(measure, 2, start).meets(2)


def test_levels():
    assert [load.concurrency for load in read_loads("1:6:2,16,3", None)] == [1, 3, 5, 16]
    assert [load.rate for load in read_loads(None, "0.1:0.3:0.1")] == [0.1, 0.2, 0.3]


def test_text_stays_text_in_a_page_and_a_spreadsheet():
    text = '=SUM(1)<script>alert("x")</script>'
    failed = Point(concurrency=1, throughput=0, errors=1, first_error=text)
    result = Benchmark(model=text, address=text, protocol="http", inputs=text, points=(failed,))
    assert "<script" not in to_html(result)
    assert "&lt;script&gt;" in to_html(result)
    (row,) = csv.DictReader(to_csv(result).splitlines())
    assert row["model"] == row["first_error"] == f"'{text}"


def test_a_limit_in_the_client_is_said():
    point = Point(concurrency=8, throughput=9000, p95_ms=1, client_limited=True)
    result = Benchmark(model="m", address="a", protocol="http", inputs="", points=(point,))
    assert result.rows[0][-1] == "client-limited"
    assert result.cautions[0].startswith("at concurrency 8: the client was the limit")
