import pytest

import tritonpack
from tests.check.repositories import x_to_y


@pytest.fixture
def faulty(repo):
    repo.python(x_to_y(4, [0], [2], "dynamic_batching { max_queue_delay_microseconds: 100 }"), name="one")
    repo.python("max_batch_size: many", name="two")
    return repo


def test_every_fault_is_printed_with_its_place(cli, faulty):
    lines = cli("check", "models", code=1).stdout.splitlines()
    assert lines[:3] == [
        'error: one: input "x" has dims [0]',
        "  in:  models/one/config.pbtxt:2",
        "  fix: use sizes from 1, or -1 for any size",
    ]
    assert lines[-1] == "Checked 2 models: 2 errors, 1 warning"


def test_json(cli, faulty):
    report = cli("check", "models", "--json", code=1).json()
    assert report["ok"] is False
    found = [(one["severity"], one["model"], one["line"]) for one in report["findings"]]
    assert found == [("error", "one", 2), ("warning", "one", 4), ("error", "two", 1)]


def test_flags(cli, repo):
    repo.write("m/config.pbtxt", 'name: "other" input { name: "x" }')
    assert "0 errors" in cli("check", "models/m", "--config-only").stdout
    assert "has no dims" in cli("check", "models/m", "--config-only", "--strict", code=1).stdout


def test_errors_are_raised_together(faulty):
    with pytest.raises(tritonpack.TritonpackError) as caught:
        tritonpack.check(str(faulty.path)).raise_for_errors()
    assert (len(caught.value.each()), caught.value.exit_code) == (2, 1)
