import os
import shutil

import pytest

import tritonpack
from tests.store.repos import (
    built_model,
    contents,
    ensemble,
    factor_of,
    plain_model,
    seal,
    stamps,
    upload,
    write,
)
from tritonpack import TritonpackError, UsageError

MIB = 2**20


def versions(result):
    return {change.name: change.versions for change in result.changes}


def test_triton_serves_the_printed_address(cli, repo, store, triton):
    plain_model(repo, factor=3)
    printed = cli("publish", repo, store).stdout
    assert "add m: version 1" in printed
    assert factor_of(triton(printed.split("--model-repository=")[1].strip())) == 3


def test_the_same_content_writes_nothing_whatever_its_times(repo, store, bucket):
    folder = plain_model(repo)
    tritonpack.publish(repo, store)
    before = stamps(bucket)
    os.utime(folder / "model.onnx", (1, 1))
    result = tritonpack.publish(repo, store)
    assert (result.release, result.unchanged) == (None, ("m",))
    assert stamps(bucket) == before


def test_a_change_of_equal_size_and_time_is_seen(repo, store):
    note = write(plain_model(repo) / "note", "aaaa")
    os.utime(note, (1, 1))
    tritonpack.publish(repo, store)
    os.utime(write(note, "bbbb"), (1, 1))
    with pytest.raises(TritonpackError, match=r"(?s)version 1 of m is already published.*--bump.*--replace"):
        tritonpack.publish(repo, store)


def test_an_empty_version_folder_exists_in_the_bucket(repo, store, bucket, triton):
    plain_model(repo)
    ensemble(repo)
    assert tritonpack.publish(repo, store).phases == (("m",), ("pipeline",))
    assert all(contents(bucket, "models/pipeline/1/").values())
    assert factor_of(triton(), "pipeline") == 2


def test_the_store_numbers_built_models_and_keeps_one_old_version(repo, store, bucket):
    for factor in (2, 3, 4):
        built_model(repo, factor=factor)
        result = tritonpack.publish(repo, store)
    assert (result.changes[0].versions, result.changes[0].stopped_versions) == ((3,), (2,))
    assert {key.split("/")[2] for key in bucket.keys("models/m/")} == {"2", "3", "config.pbtxt"}


def test_a_commit_is_stamped_later_than_all_else(repo, store, bucket):
    for factor in (2, 3):
        built_model(repo, factor=factor)
        tritonpack.publish(repo, store)
    seconds = {key: int(time.timestamp()) for key, time in stamps(bucket, "models/m/").items()}
    assert seconds.pop("models/m/config.pbtxt") > max(seconds.values())


def test_a_rebuild_from_the_same_inputs_is_unchanged_but_an_edited_config_is_not(repo, store):
    built_model(repo, files={"tritonpack.log": "took 3 s"})
    first = tritonpack.publish(repo, store).changes[0]
    built_model(repo, files={"tritonpack.log": "took 4 s"})
    assert not tritonpack.publish(repo, store).changes
    built_model(repo, extra="dynamic_batching {}")
    (change,) = tritonpack.publish(repo, store).changes
    assert (change.versions, change.new_versions, change.bytes_to_send) == ((1,), (), 0)
    assert change.config_changes == ("dynamic_batching: unset -> {}",)
    assert change.mark != first.mark


def test_a_built_folder_that_was_edited_is_refused(repo, store, bucket):
    write(built_model(repo, files={"vocabulary": "a"}) / "vocabulary", "b")
    with pytest.raises(TritonpackError, match="not as build left them: vocabulary"):
        tritonpack.publish(repo, store)
    assert not bucket.keys()


def test_a_repository_with_faults_is_refused(repo, store, bucket):
    plain_model(repo, extra="no_such_field: 1")
    with pytest.raises(TritonpackError, match="no_such_field"):
        tritonpack.publish(repo, store)
    assert not bucket.keys()


def test_bump_takes_the_next_number_once(repo, store):
    plain_model(repo)
    tritonpack.publish(repo, store)
    plain_model(repo, factor=3)
    assert versions(tritonpack.publish(repo, store, bump=True)) == {"m": (2,)}
    assert not tritonpack.publish(repo, store, bump=True).changes
    assert not tritonpack.publish(repo, store).changes


def test_a_number_stays_taken_after_it_has_left_the_served_folder(repo, store):
    for version in (1, 2, 3):
        plain_model(repo, factor=version, version=version)
        tritonpack.publish(repo, store)
    shutil.rmtree(repo)
    plain_model(repo, factor=9)
    with pytest.raises(TritonpackError, match="version 1 of m is already published"):
        tritonpack.publish(repo, store)


def test_the_version_policy_decides_what_is_sent(repo, store, bucket):
    for version in (1, 2, 3):
        plain_model(repo, version=version, extra="version_policy { latest { num_versions: 2 } }")
    assert versions(tritonpack.publish(repo, store)) == {"m": (2, 3)}
    assert not bucket.keys("models/m/1/")


def test_a_fixed_version_is_replaced_in_place(repo, store, bucket):
    built_model(repo, fixed_version=1, files={"old": "x"})
    first = tritonpack.publish(repo, store).changes[0]
    shutil.rmtree(repo)
    built_model(repo, factor=3, fixed_version=1)
    (change,) = tritonpack.publish(repo, store).changes
    assert (change.replaced_versions, bucket.keys("models/m/1/old")) == ((1,), [])
    assert change.mark != first.mark


def test_files_that_the_config_names_get_a_path_for_each_release(repo, store, bucket, triton):
    sample = 'data_type: TYPE_FP32 dims: 4 input_data_file: "x"'
    warm_up = f'model_warmup {{ batch_size: 1 inputs {{ key: "x" value {{ {sample} }} }} }}'
    for labels in ("a\nb\nc\nd\n", "e\nf\ng\nh\n"):
        plain_model(repo, extra=warm_up)
        config = repo / "m" / "config.pbtxt"
        write(config, config.read_text().replace('name: "y"', 'name: "y" label_filename: "labels.txt"'))
        write(repo / "m" / "labels.txt", labels)
        write(repo / "m" / "warmup" / "x", bytes(16))
        tritonpack.publish(repo, store)
    assert sorted(contents(bucket, "models/m/labels").values()) == [b"a\nb\nc\nd\n", b"e\nf\ng\nh\n"]
    assert factor_of(triton()) == 2


def test_another_shared_file_changes_only_with_replace(repo, store, bucket):
    plain_model(repo)
    write(repo / "m" / "helper.txt", "one")
    tritonpack.publish(repo, store)
    write(repo / "m" / "helper.txt", "two")
    with pytest.raises(TritonpackError, match=r"helper\.txt has changed"):
        tritonpack.publish(repo, store)
    tritonpack.publish(repo, store, replace=True)
    assert bucket.read("models/m/helper.txt") == b"two"


def test_private_files_stay_home(cli, repo, store, bucket):
    folder = plain_model(repo)
    for path in (repo / ".git" / "HEAD", repo / "m" / ".env", folder / "__pycache__" / "a.pyc"):
        write(path, "secret")
    assert ".git, m/.env, m/1/__pycache__" in cli("publish", repo, store).stdout
    assert b"secret" not in contents(bucket, "").values()


def test_a_dry_run_writes_nothing_and_lists_what_the_real_run_does(repo, store, bucket):
    built_model(repo)
    tritonpack.publish(repo, store)
    before = stamps(bucket)
    built_model(repo, factor=3)
    config = repo / "m" / "config.pbtxt"
    write(config, config.read_text().replace("max_batch_size: 4", "max_batch_size: 2"))
    dry = tritonpack.publish(repo, store, dry_run=True)
    assert stamps(bucket) == before
    assert dry.changes[0].config_changes == ("max_batch_size: 4 -> 2",)
    assert "batches above 2 are refused" in dry.changes[0].breaking_changes[0]
    assert tritonpack.publish(repo, store) == dry.model_copy(update={"dry_run": False})


def test_adoption_pins_what_is_served_and_leaves_neighbours_alone(repo, tmp_path, store, bucket):
    plain_model(tmp_path / "theirs", version=7)
    plain_model(tmp_path / "theirs", "neighbour")
    write(tmp_path / "theirs" / ".tir-cache", "1")
    upload(bucket, tmp_path / "theirs")
    before = stamps(bucket)
    built_model(repo, factor=3)
    (change,) = tritonpack.publish(repo, store, prune=True).changes
    assert (change.adopted, change.versions_before, change.versions) == (True, (7,), (8,))
    del before["models/m/config.pbtxt"]
    assert before.items() <= stamps(bucket).items()


def test_adopting_the_same_files_sends_none(repo, store, bucket):
    plain_model(repo)
    upload(bucket, repo)
    assert tritonpack.publish(repo, store).bytes_to_send == 0


def test_models_missing_locally_stay_unless_pruned_within_their_project(repo, tmp_path, store, bucket):
    plain_model(tmp_path / "other", "theirs")
    tritonpack.publish(tmp_path / "other", store, project="b")
    built_model(repo, project="a")
    built_model(repo, "old", project="a")
    tritonpack.publish(repo, store)
    shutil.rmtree(repo / "old")
    assert not tritonpack.publish(repo, store).changes
    assert versions(tritonpack.publish(repo, store, prune=True)) == {"old": ()}
    assert {key.split("/")[1] for key in bucket.keys("models/")} == {".tritonpack.json", "m", "theirs"}


def test_another_projects_model_is_refused_and_so_is_an_unclear_prune(repo, tmp_path, store):
    plain_model(repo)
    tritonpack.publish(repo, store, project="a")
    with pytest.raises(TritonpackError, match='belongs to the project "a"'):
        tritonpack.publish(repo, store, project="b")
    plain_model(tmp_path / "other", "n")
    with pytest.raises(UsageError, match="not clear which"):
        tritonpack.publish(tmp_path / "other", store, prune=True)


def test_unchanged_parts_are_copied_inside_the_store(repo, store, bucket):
    weights = bytearray(os.urandom(36 * MIB))
    built_model(repo, files={"weights": weights})
    tritonpack.publish(repo, store)
    weights[9 * MIB : 10 * MIB] = bytes(MIB)
    built_model(repo, factor=3, files={"weights": weights})
    assert 8 * MIB < tritonpack.publish(repo, store).bytes_to_send < 9 * MIB
    assert bucket.read("models/m/2/weights") == weights


def test_one_model_can_be_chosen_and_brings_its_members(repo, store):
    plain_model(repo)
    plain_model(repo, "other")
    seal(ensemble(repo), kind="ensemble", inputs_digest="e")
    assert set(versions(tritonpack.publish(repo, store, models=["pipeline"]))) == {"m", "pipeline"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: write(folder / "my file", "x"), "cannot read a file of this name"),
        (lambda folder: write(folder / "back\\slash", "x"), "name"),
        (lambda folder: write(folder / os.fsdecode(b"caf\xe9"), "x"), "name"),
        (lambda folder: (folder / "link").symlink_to("nowhere"), "link"),
        (lambda folder: (folder / "loop").symlink_to(folder), "link"),
    ],
)
def test_files_that_cannot_be_published_are_named(repo, store, bucket, spoil, message):
    spoil(plain_model(repo))
    with pytest.raises(TritonpackError, match=message):
        tritonpack.publish(repo, store)
    assert not bucket.keys()


def test_a_model_folder_is_not_a_repository(repo, store):
    plain_model(repo)
    with pytest.raises(TritonpackError, match="-m m"):
        tritonpack.publish(repo / "m", store)
