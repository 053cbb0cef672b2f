"""`check` and the real Triton core accept the same models."""

from contextlib import closing
from functools import partial
from random import Random
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from tests.check.mutations import MEMBERS, mutated_config, version_folders, write_model
from tests.check.texts import ACCEPTED, REFUSED
from tritonpack import check
from tritonpack.server.triton import LocalTriton

SEEDS = range(140)


class Judge:
    """Asks a real server. Some refusals crash it, at once or a moment later, so a crash is tried again."""

    def __init__(self, folder):
        flags = ["--disable-auto-complete-config"]
        self._start = partial(LocalTriton, folder, control_mode="explicit", load=(), arguments=flags)
        self._server = self._start()

    def refusal(self, name):
        """Empty if the model loads."""
        for _ in range(2):
            try:
                return self._post(name, "load") or self._post(name, "unload")
            except OSError:
                self._server.close()
                self._server = self._start()
        return "the server crashed"

    def close(self):
        self._server.close()

    def _post(self, name, action):
        address = f"{self._server.http_url}/v2/repository/models/{name}/{action}"
        try:
            urlopen(address, b"{}", timeout=60).close()
        except HTTPError as error:
            with error:
                return error.read().decode(errors="replace")
        return ""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def judge(folder):
    for name, config in MEMBERS.items():
        write_model(folder / name, config.encode())
    with closing(Judge(folder)) as started:
        yield started


def test_mutated_models_get_tritons_verdict(judge, folder):
    verdicts = []
    for seed in SEEDS:
        random, model = Random(seed), folder / f"seed-{seed}"
        config = mutated_config(random)
        write_model(model, config, version_folders(random))
        refusal, report = judge.refusal(model.name), check(model, strict=True)
        assert report.ok == (not refusal), (seed, config, refusal, report.errors)
        verdicts.append(report.ok)
    assert min(verdicts.count(True), verdicts.count(False)) > len(SEEDS) / 6


def test_the_parsers_cases_hold_for_triton(judge, folder):
    """With a backend that does not exist, a text that parses fails later, and for that reason."""
    for number, text in enumerate([*ACCEPTED, *REFUSED]):
        write_model(folder / f"text-{number}", text + b'\nbackend: "absent"')
        assert ("'absent'" in judge.refusal(f"text-{number}")) == (text in ACCEPTED), text
