"""The search, on simulated servers whose best setting is known."""

import itertools
import random
from functools import partial

import numpy as np
import pytest

from tritonpack.endpoint.load.capacity import find_capacity, usual_clients
from tritonpack.endpoint.load.results import Point
from tritonpack.repository.config import parse_config
from tritonpack.workflows.tune.search import Search
from tritonpack.workflows.tune.setting import Limits, Setting, search_space
from tritonpack.workflows.tune.trial import Trial

BUDGET = 20
CONFIG = parse_config(b"max_batch_size: 32 dynamic_batching {}", "")
DEFAULT, SPACE = Setting.of(CONFIG), search_space(CONFIG, Limits(4, 1, 32), BUDGET)


def simulated(fixed_ms, item_ms, parallel, spill_above=32):
    def measure(setting, clients):
        gathers = setting.queue_delay_us >= 1000
        batch = max(1, min(setting.max_batch_size, clients / (setting.instances + (not gathers))))
        run = (fixed_ms + item_ms * batch * (1 + (batch > spill_above))) * max(
            1, setting.instances / parallel
        )
        wait = setting.queue_delay_us / 1000 if batch < setting.max_batch_size else 0
        rate = min(clients, setting.instances * batch) / (run + wait)
        return Point(
            concurrency=clients, throughput=1000 * rate, p95_ms=clients / rate, mean_batch_size=batch
        )

    def attempt(setting, clients, to_beat, is_repeat):
        return Trial(
            setting=setting,
            point=find_capacity(
                lambda n: measure(setting, n),
                BUDGET,
                clients,
                to_beat,
                setting.items_that_fill,
                is_repeat=is_repeat,
            ),
        )

    return measure, attempt


def run(attempt, default=DEFAULT, space=SPACE, seconds=600):
    search = Search(attempt, default, space, BUDGET, seconds)
    search.explore()
    return search, search.confirm()[1]


def fixed(throughput):
    return lambda setting, clients, to_beat, is_repeat: Trial(
        setting=setting, point=Point(concurrency=4, p95_ms=1, throughput=throughput(setting, is_repeat))
    )


@pytest.mark.parametrize("server", [(1, 0.1, 1), (1, 0.1, 3), (8, 0.3, 1), (6, 0.5, 2), (0.5, 0.3, 2, 8)])
def test_it_comes_close_to_an_exhaustive_sweep_with_a_fraction_of_the_settings(server):
    measure, attempt = simulated(*server)
    settings = [Setting(**dict(zip(SPACE, one, strict=True))) for one in itertools.product(*SPACE.values())]
    points = (measure(setting, clients) for setting in settings for clients in range(1, 200))
    search, chosen = run(attempt)
    assert chosen.point.throughput >= 0.95 * max(one.throughput for one in points if one.meets(BUDGET))
    assert len(search.trials) <= len(settings) / 4


def one_gpu(milliseconds, host_ms):
    """Instances take turns on a GPU, whose time for a batch is as measured on an H200, and spend `host_ms` on
    each item. Batches stay full only behind a long delay, and with just the clients that fill them."""

    def measure(setting, clients):
        in_step = setting.queue_delay_us >= 1000 and clients == setting.items_that_fill
        batch = clients / setting.instances if in_step else max(1, clients / (setting.instances + 1))
        batch = min(batch, setting.max_batch_size)
        turn = np.interp(batch, *zip(*milliseconds.items(), strict=True)) + 0.22
        cycle = max(turn * min(setting.instances, clients), turn + host_ms * batch)
        rate = batch * min(setting.instances, clients) / cycle
        p95_ms = clients / rate * (1.05 if in_step else 1.15)
        return Point(concurrency=clients, throughput=1000 * rate, p95_ms=p95_ms, mean_batch_size=batch)

    def attempt(setting, clients, to_beat, is_repeat):
        point = find_capacity(partial(measure, setting), 10, clients, to_beat, setting.items_that_fill)
        return Trial(setting=setting, point=point)

    return measure, attempt


@pytest.mark.parametrize(
    "model",
    [
        (
            {1: 0.56, 8: 1.4, 16: 1.45, 20: 1.63, 24: 2.15, 32: 2.46, 40: 3, 44: 3.12, 48: 3.72, 64: 4.28},
            0.11,
        ),
        ({1: 0.32, 8: 0.92, 16: 1.18, 24: 1.47, 32: 1.69, 64: 3}, 0.36),
    ],
    ids=["BERT-base", "ResNet-50"],
)
def test_full_batches_on_a_gpu_are_found_within_the_settings_that_there_is_time_for(model):
    measure, attempt = one_gpu(*model)
    config = parse_config(b"max_batch_size: 64 dynamic_batching {} instance_group { count: 2 }", "")
    space = search_space(config, Limits(8, 1, 64), 10)
    search = Search(attempt, Setting.of(config), space, 10, 600)
    search.explore()
    settings = (
        Setting(instances=count, max_batch_size=size, queue_delay_us=1500)
        for count in range(1, 9)
        for size in range(1, 65)
    )
    points = (measure(one, one.items_that_fill) for one in settings)
    best = max(one.throughput for one in points if one.meets(10))
    assert max(one.throughput(10) for one in list(search.trials.values())[:13]) >= 0.95 * best


def test_many_instances_are_tried_only_while_more_have_paid():
    space = search_space(CONFIG, Limits(32, 1, 32), BUDGET)
    for useful, most_tried in ((1, 4), (3, 6), (8, 16)):
        search, _ = run(fixed(lambda setting, _, useful=useful: min(useful, setting.instances)), space=space)
        assert max(setting.instances for setting in search.trials) == most_tried


def test_a_gain_that_does_not_repeat_keeps_the_default():
    search, chosen = run(
        fixed(lambda setting, is_repeat: 101 if is_repeat else 100 + 20 * (setting.instances == 2))
    )
    assert search.leader.setting.instances == 2
    assert chosen.setting == DEFAULT


def test_a_rival_that_was_unlucky_at_first_can_still_win():
    def throughput(setting, is_repeat):
        return 100 if setting == DEFAULT else {2: 120 if is_repeat else 99}.get(setting.instances, 50)

    search, chosen = run(fixed(throughput))
    assert (search.leader.setting, chosen.setting.instances) == (DEFAULT, 2)


def test_a_default_that_misses_the_budget_is_walked_away_from():
    default = DEFAULT.model_copy(update={"queue_delay_us": 50_000})
    space = search_space(default.applied_to(CONFIG), Limits(4, 1, 32), BUDGET)
    search, chosen = run(simulated(1, 0.1, 1)[1], default, space)
    assert not search.default.point.meets(BUDGET)
    assert chosen.point.meets(BUDGET)


def test_a_setting_that_does_not_load_ends_its_axis():
    works = fixed(lambda setting, _: 100 * setting.instances)

    def attempt(setting, *rest):
        return (
            Trial(setting=setting, failure="out of memory")
            if setting.instances > 2
            else works(setting, *rest)
        )

    search, chosen = run(attempt)
    assert chosen.setting.instances == 2
    assert [setting.instances for setting in search.trials if setting.instances > 2] == [3]


def test_no_time_means_the_default():
    search, chosen = run(fixed(lambda setting, _: 100 * setting.instances), seconds=0)
    assert (search.ran_out_of_time, chosen.setting) == (True, DEFAULT)


def test_a_lower_limit_reaches_every_field_that_names_a_batch():
    config = parse_config(
        b"""max_batch_size: 32 dynamic_batching { preferred_batch_size: [4, 16] }
        model_warmup [{ batch_size: 32 }, { batch_size: 1 }]
        optimization { cuda { graphs: true graph_spec [{ batch_size: 8 }, { batch_size: 32 }] } }""",
        "",
    )
    lower = DEFAULT.model_copy(update={"max_batch_size": 8}).applied_to(config)
    assert list(lower.dynamic_batching.preferred_batch_size) == [4]
    assert [sample.batch_size for sample in lower.model_warmup] == [8, 1]
    assert [graph.batch_size for graph in lower.optimization.cuda.graph_spec] == [8]

    odd = DEFAULT.model_copy(update={"max_batch_size": 20}).applied_to(config)
    assert [graph.batch_size for graph in odd.optimization.cuda.graph_spec] == [8, 20]


def test_batching_is_never_turned_on():
    config = parse_config(b"max_batch_size: 8", "")
    assert search_space(config, Limits(2, 1, 8), BUDGET) == {
        "instances": [1, 2],
        "queue_delay_us": [0],
        "max_batch_size": [8],
    }
    assert not Setting.of(config).applied_to(config).HasField("dynamic_batching")


def test_a_second_instance_that_pays_only_with_a_delay_is_found():
    def attempt(setting, *_):
        rate = {(1, False): 100, (2, True): 120}.get((setting.instances, setting.queue_delay_us > 1000), 90)
        return Trial(
            setting=setting, point=Point(concurrency=64, p95_ms=1, throughput=rate, mean_batch_size=32)
        )

    assert run(attempt)[1].point.throughput == 120


def noisy(throughput, seed):
    """Each measurement is off by about a tenth, as on a shared machine. 64 clients in 20 ms make 3,200 a second."""
    noise = random.Random(seed)

    def attempt(setting, *_):
        rate, batch = throughput(setting) * noise.gauss(1, 0.1), min(setting.max_batch_size, 24)
        point = Point(concurrency=64, p95_ms=BUDGET, throughput=rate, mean_batch_size=batch, margin=0.12)
        return Trial(setting=setting, point=point)

    return attempt


def test_noise_seldom_hides_a_gain():
    def throughput(setting):
        gain = 1.2 if setting.instances == 2 and setting.queue_delay_us > 1000 else 1
        return 3200 * gain * min(1, setting.max_batch_size / 24) ** 0.3

    found = [throughput(run(noisy(throughput, seed))[1].setting) for seed in range(100)]
    assert sum(one > 0.95 * 1.2 * 3200 for one in found) >= 80


def test_noise_seldom_passes_for_a_gain():
    assert sum(run(noisy(lambda _: 3200, seed))[1].setting != DEFAULT for seed in range(500)) <= 60


def test_a_quiet_server_needs_two_repeats():
    repeats = []

    def throughput(setting, is_repeat):
        repeats.extend([setting] * is_repeat)
        return 100 * setting.instances

    assert run(fixed(throughput))[1].setting.instances == 4
    assert repeats.count(DEFAULT) == 2


def test_a_rival_that_misses_the_budget_when_repeated_is_dropped():
    def attempt(setting, clients, to_beat, is_repeat):
        p95_ms = 2 * BUDGET if is_repeat and setting != DEFAULT else 1
        return Trial(setting=setting, point=Point(concurrency=1, p95_ms=p95_ms, throughput=setting.instances))

    assert run(attempt)[1].setting == DEFAULT


def test_a_machine_whose_speed_drifts_hides_no_gain():
    speeds = (0.6 + abs(step % 40 - 20) / 20 for step in itertools.count())

    def throughput(setting, is_repeat):
        return {1: 100, 2: 125}.get(setting.instances, 50) * (next(speeds) if is_repeat else 1)

    assert run(fixed(throughput))[1].setting.instances == 2


def test_one_slow_moment_does_not_lower_the_load_of_later_repeats():
    points = [Point(concurrency=clients, p95_ms=0.95 * BUDGET, throughput=1) for clients in (64, 41)]
    assert usual_clients(points) == 64


@pytest.mark.parametrize(("start", "found"), [(1, 19), (17, 17), (40, 19)])
def test_a_repeat_searches_only_if_it_misses_the_budget_or_leaves_much_room(start, found):
    def measure(clients):
        return Point(concurrency=clients, p95_ms=clients, throughput=clients)

    assert find_capacity(measure, BUDGET, start, is_repeat=True).concurrency == found


def test_a_full_batch_is_tried_from_well_below_it():
    def measure(clients):
        p95_ms = 0.7 * BUDGET if clients == 16 else BUDGET * (0.95 if clients < 8 else 2)
        return Point(concurrency=clients, p95_ms=p95_ms, throughput=clients / p95_ms)

    assert find_capacity(measure, BUDGET, 7, sweet_spot=16).concurrency == 16


@pytest.mark.parametrize(
    ("default", "rival", "instances"),
    [
        ([100, 0, 100], [97, 80], 1),
        ([100, 0, 100], [200, 0, 200], 2),
        ([100], [200, 0, 200], 2),
        ([0], [50, 0, 50], 2),
        ([0, 100], [50], 1),
    ],
)
def test_one_failed_measurement_decides_nothing(default, rival, instances):
    """Each list is a setting's throughputs in turn, where 0 does not load and the last goes on."""
    series = {1: itertools.chain(default, itertools.repeat(default[-1]))}
    series[2] = itertools.chain(rival, itertools.repeat(rival[-1]))

    def attempt(setting, *_):
        rate = next(series[setting.instances])
        return Trial(setting=setting, point=Point(concurrency=4, p95_ms=1, throughput=rate) if rate else None)

    space = {"instances": [1, 2], "queue_delay_us": [0], "max_batch_size": [32]}
    chosen = run(attempt, space=space)[1]
    assert (chosen.setting.instances, chosen.throughput(BUDGET)) == (
        instances,
        (default, rival)[instances - 1][-1],
    )
