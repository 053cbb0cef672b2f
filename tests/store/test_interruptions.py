"""Stop a publish at every request in turn, kill real ones, and race them."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import tritonpack
from tests.store.proxy import proxying, refusal
from tests.store.repos import (
    built_model,
    contents,
    ensemble,
    factor_of,
    is_ready,
    plain_model,
    seal,
    upload,
    write,
)
from tritonpack import PartialError, TritonpackError
from tritonpack.server.triton import LocalTriton
from tritonpack.store import lock
from tritonpack.store.configs import GUARD
from tritonpack.store.publisher import Publisher
from tritonpack.store.store import open_store

MIB = 2**20
AT_ONCE = 16


def outage_from(position):
    """The store dies at this request. Repeated looks at its clock, whose number varies, count once."""
    numbers, last = count(), {"was_clock": False, "number": -1}

    def rule(request, forward):
        is_clock = "max-keys=1" in request.path
        if not (is_clock and last["was_clock"]):
            last["number"] = number = next(numbers)
        else:
            number = last["number"]
        last["was_clock"] = is_clock
        return forward() if number < position else refusal(500, "InternalError")

    return rule


def put_all(bucket, prefix, objects):
    for key, content in objects.items():
        bucket.client.put_object(bucket.name, f"{prefix}/{key}", io.BytesIO(content), len(content))


def relative(bucket, prefix):
    return {
        key.removeprefix(f"{prefix}/"): content for key, content in contents(bucket, f"{prefix}/").items()
    }


def served_objects(bucket, prefix):
    return {key: content for key, content in relative(bucket, f"{prefix}/models").items() if "/" in key}


def update_an_ensemble(repo, bucket):
    seal(ensemble(repo), kind="ensemble", inputs_digest="pipeline")
    for factor in (1, 2):
        built_model(repo, factor=factor)
        tritonpack.publish(repo, bucket.address("start/models"))
    built_model(repo, factor=3)
    return {}


def adopt_one_and_add_one(repo, bucket):
    plain_model(repo, factor=2)
    upload(bucket, repo, "start/models")
    write(plain_model(repo, factor=3, version=2) / "another", "file")
    plain_model(repo, "new")
    return {}


def replace_one_and_prune_one(repo, bucket):
    plain_model(repo, factor=2)
    plain_model(repo, "old")
    tritonpack.publish(repo, bucket.address("start/models"))
    plain_model(repo, factor=3)
    shutil.rmtree(repo / "old")
    return {"replace": True, "prune": True}


@pytest.mark.usefixtures("no_retries")
@pytest.mark.parametrize("scenario", [update_an_ensemble, adopt_one_and_add_one, replace_one_and_prune_one])
def test_a_publish_that_stops_at_any_request_leaves_a_servable_state_and_a_rerun_converges(
    scenario, repo, bucket, s3_url
):
    flags = scenario(repo, bucket)
    start = relative(bucket, "start")
    before = served_objects(bucket, "start")
    tritonpack.publish(repo, bucket.address("start/models"), **flags)
    goal = served_objects(bucket, "start")

    def stop_at(position):
        prefix = f"run{position}"
        put_all(bucket, prefix, start)
        with proxying(s3_url) as proxy:
            proxy.reset(outage_from(position))
            try:
                tritonpack.publish(repo, proxy.address(bucket, f"{prefix}/models"), **flags)
                return None
            except TritonpackError as error:
                state, failure = served_objects(bucket, prefix), error
        assert "HTTP 500" in str(failure)
        if not isinstance(failure, PartialError):
            assert all(state[key] == before[key] for key in before if not key.endswith("config.pbtxt"))
        tritonpack.publish(repo, bucket.address(f"{prefix}/models"), lock_timeout=0, **flags)
        assert served_objects(bucket, prefix) == goal, position
        found = tritonpack.status(bucket.address(f"{prefix}/models"))
        assert {model.condition for model in found.models} == {"ok"}
        return frozenset(state.items())

    states = []
    with ThreadPoolExecutor(AT_ONCE) as pool:
        while None not in states:
            states += pool.map(stop_at, range(len(states), len(states) + AT_ONCE))
    distinct = [dict(state) for state in set(states) - {None}]
    in_the_window = [state for state in distinct if GUARD in state.values()]
    assert len(in_the_window) == (2 if scenario is adopt_one_and_add_one else 0)
    assert len(distinct) > 3

    def start_triton(number, state):
        put_all(bucket, f"state{number}", state)
        with LocalTriton(bucket.address(f"state{number}"), timeout=120) as server:
            assert is_ready(server)
            return factor_of(server, "pipeline" if scenario is update_an_ensemble else "m")

    with ThreadPoolExecutor(2) as pool:
        factors = pool.map(start_triton, count(), [state for state in distinct if state not in in_the_window])
    assert set(factors) == {2, 3}


def test_answers_that_get_lost_are_survived_by_retrying(repo, bucket, proxy, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    seen = set()

    def lose_every_first_answer(request, forward):
        reply, identity = forward(), (request.method, request.path, hash(request.body))
        if identity in seen or "probe" in request.path:
            return reply
        seen.add(identity)
        return refusal(503, "SlowDown")

    weights = os.urandom(9 * MIB)
    built_model(repo, files={"weights": weights})
    proxy.reset(lose_every_first_answer)
    assert tritonpack.publish(repo, proxy.address(bucket)).release == 1
    assert bucket.read("models/m/1/weights") == weights
    assert tritonpack.status(bucket.address()).locked_by is None


def publish_until(proxy, repo, store, is_the_moment, stop_signal):
    """Runs the command, and signals it during the first request that `is_the_moment` picks."""
    sent = threading.Event()

    def rule(request, forward):
        if not sent.is_set() and is_the_moment(request):
            sent.set()
            process.send_signal(stop_signal)
            if stop_signal == signal.SIGKILL:
                return refusal(500, "InternalError")
        return forward()

    proxy.reset(rule)
    command = [sys.executable, "-m", "tritonpack", "publish", repo, store]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)
    errors = process.communicate()[1]
    assert sent.is_set(), errors
    proxy.reset()
    return process.returncode, errors


def test_a_killed_upload_leaves_the_old_release_and_the_rerun_reuses_what_was_sent(
    repo, bucket, proxy, triton
):
    store = proxy.address(bucket)
    built_model(repo, factor=2)
    tritonpack.publish(repo, store)
    running = triton(control_mode="poll")
    weights = os.urandom(20 * MIB)
    built_model(repo, factor=3, files={"weights": weights})

    def completes_the_upload(request):
        return request.method == "POST" and "uploadId" in request.path

    publish_until(proxy, repo, store, completes_the_upload, signal.SIGKILL)
    assert (factor_of(triton()), factor_of(running), is_ready(running)) == (2, 2, True)
    (model,) = tritonpack.status(store).models
    assert model.details == ("release 2 has not finished: the earlier release is still served",)
    assert tritonpack.publish(repo, store, lock_timeout=0).changes[0].versions == (2,)
    assert proxy.bytes_passed < MIB
    assert bucket.read("models/m/2/weights") == weights


def test_a_new_models_bytes_are_sent_before_its_first_key_appears(repo, bucket, proxy):
    built_model(repo, files={"a": os.urandom(3 * MIB), "b": os.urandom(9 * MIB)})
    tritonpack.publish(repo, proxy.address(bucket))
    guard = next(request.number for request in proxy.requests if request.body == GUARD)
    assert sum(len(request.body) for request in proxy.requests[guard:]) < MIB / 10


def test_sigterm_between_phases_exits_with_4_and_rollback_undoes_it(repo, bucket, proxy):
    update_an_ensemble(repo, bucket)
    store = proxy.address(bucket, "start/models")
    before = served_objects(bucket, "start")

    def commits_the_member(request):
        return request.writes and request.path.endswith("m/config.pbtxt")

    code, errors = publish_until(proxy, repo, store, commits_the_member, signal.SIGTERM)
    assert (code, "changed: m" in errors) == (4, True), errors
    assert tritonpack.rollback(store, lock_timeout=0).note == "undoes release 3"
    after = served_objects(bucket, "start")
    assert after == {key: content for key, content in before.items() if not key.startswith("m/1/")}


@pytest.mark.usefixtures("no_retries")
def test_a_rollback_run_again_finishes_and_goes_no_further(repo, bucket, proxy):
    store = proxy.address(bucket)
    for factor in (2, 3, 4):
        built_model(repo, factor=factor)
        tritonpack.publish(repo, store)

    def lose_the_commits_answer(request, forward):
        reply = forward()
        return refusal(500, "InternalError") if request.writes and "config.pbtxt" in request.path else reply

    proxy.reset(lose_the_commits_answer)
    with pytest.raises(PartialError, match="changed: m"):
        tritonpack.rollback(store)
    proxy.reset()
    result = tritonpack.rollback(store)
    assert (result.note, result.changes[0].versions) == ("finishes release 4", (2,))


@pytest.mark.parametrize("place", ["store", "folder"])
def test_racing_publishers_lose_nothing(tmp_path, request, place):
    store = request.getfixturevalue(place)
    racers = []
    for number in range(4):
        built_model(tmp_path / f"repo{number}", factor=number)
        built_model(tmp_path / f"repo{number}", f"own{number}")
    for number in range(4):
        command = [sys.executable, "-m", "tritonpack", "publish", tmp_path / f"repo{number}", store]
        racers.append(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    assert [racer.wait() for racer in racers] == [0] * 4
    releases = tritonpack.history(store).releases
    assert [(one.number, one.models["m"], one.outcome) for one in releases] == [
        (number, (number,), "published") for number in (4, 3, 2, 1)
    ]
    assert [model.condition for model in tritonpack.status(store).models] == ["ok"] * 5


def test_a_held_lock_is_kept_alive_and_names_its_holder(repo, store, monkeypatch):
    monkeypatch.setattr(lock, "LIFETIME", 2.0)
    plain_model(repo)
    with Publisher(open_store(store)) as holder:
        holder.lock()
        with pytest.raises(TritonpackError, match=rf"locked by .*@.*process {os.getpid()}"):
            tritonpack.publish(repo, store, lock_timeout=4)
    assert tritonpack.publish(repo, store, lock_timeout=0).release == 1


def test_another_machines_lock_expires_and_its_holder_then_writes_nothing(repo, folder, monkeypatch):
    plain_model(repo)
    with Publisher(open_store(folder)) as suspended:
        with monkeypatch.context() as patch:
            patch.setattr(lock, "_machine", lambda: "elsewhere")
            patch.setattr(lock.Lock, "_keep_alive", lambda self: None)
            monkeypatch.setattr(lock, "LIFETIME", 0.5)
            suspended.lock()
        assert tritonpack.publish(repo, folder).release == 1
        with pytest.raises(TritonpackError, match="the lock expired"):
            suspended.set_outcome(1, "failed")
    assert tritonpack.history(folder).releases[0].outcome == "published"
