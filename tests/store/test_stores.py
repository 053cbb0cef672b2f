"""Addresses, credentials, TLS, the place of the records, and stores that differ from MinIO."""

import json
import os
import shutil
import ssl
from pathlib import Path

import pytest
import trustme

import tritonpack
from tests.store.proxy import proxying, refusal
from tests.store.repos import built_model, factor_of, plain_model, write
from tests.support.servers import ACCESS_KEY, SECRET_KEY
from tritonpack import TritonpackError, UsageError
from tritonpack.store.address import parse_address
from tritonpack.store.store import connect, open_store

MIB = 2**20


@pytest.mark.parametrize("prefix", ["/models/", "models", "models//"])
def test_slashes_around_a_prefix_do_not_matter(repo, bucket, prefix):
    plain_model(repo)
    tritonpack.publish(repo, f"s3://{bucket.name}/{prefix}", endpoint_url=bucket.endpoint_url)
    assert bucket.keys("models/m/") == ["models/m/1/model.onnx", "models/m/config.pbtxt"]


def test_triton_starts_on_a_bucket_root_that_holds_the_history(repo, bucket, triton, monkeypatch):
    for factor in (2, 3, 4):
        built_model(repo, factor=factor)
        tritonpack.publish(repo, bucket.address(""))
    assert tritonpack.status(bucket.address("")).history_size > 0
    store = open_store(bucket.address(""))
    environment = store.triton_environment()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert factor_of(triton(store.triton_address, environment=environment)) == 4


@pytest.mark.parametrize(
    ("endpoint", "address"),
    [
        ("https://minio.example", "s3://https://minio.example:443/b/models"),
        ("http://minio.example/", "s3://minio.example:80/b/models"),
        ("https://minio.example:9000", "s3://https://minio.example:9000/b/models"),
        ("https://s3.eu-west-1.amazonaws.com", "s3://b/models"),
    ],
)
def test_the_address_for_triton_is_one_that_we_read_too(endpoint, address):
    """Making a client sends no request."""
    assert connect(parse_address("s3://b/models", endpoint)).triton_address("b/models") == address
    assert parse_address(address).key == "b/models"


@pytest.mark.parametrize(
    ("address", "endpoint"),
    [
        ("", None),
        ("s3://", None),
        ("gs://bucket", None),
        ("s3://bucket/a b", None),
        ("s3://bucket/..", None),
        ("s3://key:hunter2@127.0.0.1:1/bucket", None),
        ("s3://bucket", "http://key:hunter2@127.0.0.1:1"),
        ("s3://bucket", "127.0.0.1:1"),
        ("s3://bucket", "http://127.0.0.1:port"),
        ("mc://absent/bucket", None),
    ],
)
def test_a_bad_address_is_a_usage_error_that_shows_no_secret(address, endpoint):
    with pytest.raises(UsageError) as raised:
        open_store(address, endpoint_url=endpoint)
    assert "hunter2" not in str(raised.value)


@pytest.mark.usefixtures("no_retries")
def test_what_is_wrong_with_a_store_is_named(bucket, proxy, monkeypatch):
    def problem(address):
        with pytest.raises(TritonpackError) as raised:
            tritonpack.status(address)
        return raised.value.problem

    assert problem(bucket.address().replace(bucket.name, "absent")) == "the bucket does not exist"
    assert problem("s3://127.0.0.1:1/bucket") == "cannot connect to http://127.0.0.1:1"
    for status in (200, 404):
        proxy.reset(lambda *_, status=status: (status, {}, b"<html>Welcome</html>"))
        assert "does not answer like an S3 server" in problem(proxy.address(bucket))
    proxy.reset(lambda *_: refusal(403, "AccessDenied"))
    assert problem(proxy.address(bucket)) == "access denied for get_object"
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert problem(bucket.address()) == "access denied: the secret key is wrong"


def test_mc_aliases_come_from_the_file_and_then_the_variable(cli, repo, tmp_path, bucket):
    plain_model(repo)
    alias = {"url": bucket.endpoint_url, "accessKey": ACCESS_KEY, "secretKey": SECRET_KEY, "path": "auto"}
    write(tmp_path / "mc" / "config.json", json.dumps({"version": "10", "aliases": {"lab": alias}}))
    env = {"MC_CONFIG_DIR": str(tmp_path / "mc"), "AWS_SECRET_ACCESS_KEY": "wrong"}
    result = cli("publish", repo, f"mc://lab/{bucket.name}/models", "--json", env=env)
    assert result.json()["triton_address"] == bucket.address()
    everything = result.stdout + result.stderr + str([bucket.read(key) for key in bucket.keys("")])
    assert SECRET_KEY not in everything
    env["MC_HOST_lab"] = bucket.endpoint_url.replace("://", f"://{ACCESS_KEY}:a/b+hunter2@")
    refused = cli("status", f"mc://lab/{bucket.name}/models", env=env, code=1).stderr
    assert "the secret key is wrong" in refused
    assert "hunter2" not in refused


@pytest.mark.usefixtures("no_retries")
def test_a_private_ca_is_trusted_only_when_named(repo, tmp_path, bucket, s3_url, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    pem = write(tmp_path / "ca.pem", authority.cert_pem.bytes())
    built_model(repo, files={"weights": bytes(9 * MIB)})
    with proxying(s3_url, tls) as proxy:
        store = proxy.address(bucket).replace("s3://", "s3://https://")
        with pytest.raises(TritonpackError, match="is not trusted"):
            tritonpack.publish(repo, store)
        # botocore's trailing checksums appear only over TLS, and some stores answer them with 411.
        proxy.reset(
            lambda request, forward: (
                refusal(411, "MissingContentLength")
                if "chunked" in str(request.headers).lower()
                else forward()
            )
        )
        assert tritonpack.publish(repo, store, ca_cert=pem).triton_address == store
        monkeypatch.setenv("AWS_CA_BUNDLE", str(pem))
        assert tritonpack.history(store).total == 1


def test_the_store_remembers_where_its_state_is(repo, bucket):
    plain_model(repo)
    store = bucket.address()
    with pytest.raises(UsageError, match="overlaps the store"):
        tritonpack.publish(repo, store, state=f"{store}/records")
    tritonpack.publish(repo, store, state=f"s3://{bucket.name}/elsewhere")
    assert tritonpack.history(store).total == 1
    assert {key.split("/")[0] for key in bucket.keys("")} == {"models", "elsewhere"}
    with pytest.raises(UsageError, match="keeps its records at"):
        tritonpack.status(store, state=f"s3://{bucket.name}/third")
    with pytest.raises(UsageError, match="records of another store"):
        tritonpack.publish(repo, bucket.address("other"), state=f"s3://{bucket.name}/elsewhere")


def like_gcs(request, forward):
    """No conditions on writes, no CRC32 header, no copied parts and no batch deletes."""
    copies_a_part = "partNumber" in request.path and "x-amz-copy-source" in request.headers
    unknown = {"If-Match", "If-None-Match", "x-amz-checksum-crc32"}
    if copies_a_part or any(name in request.headers for name in unknown):
        return refusal(400, "InvalidArgument")
    return forward()


def like_ceph(request, forward):
    """An ETag in If-Match must have no quotes."""
    return refusal(412, "PreconditionFailed") if '"' in request.headers.get("If-Match", "") else forward()


@pytest.mark.parametrize(("rule", "locks"), [(like_gcs, False), (like_ceph, True)])
def test_stores_that_can_do_less_still_work(repo, bucket, proxy, rule, locks):
    proxy.reset(rule)
    weights, events = os.urandom(9 * MIB), []
    for factor in (2, 3):
        built_model(repo, factor=factor, files={"weights": weights})
        tritonpack.publish(repo, proxy.address(bucket), progress=events.append)
    assert bucket.read("models/m/2/weights") == weights
    assert any("no conditional writes" in event.message for event in events) != locks
    tritonpack.rollback(proxy.address(bucket), to=0)
    assert not bucket.keys("models/m/")


@pytest.mark.parametrize("size", [100, 9 * MIB])
def test_bytes_damaged_on_the_way_are_refused_by_the_store_and_sent_again(repo, bucket, proxy, size):
    weights, damaged = os.urandom(size), []

    def damage_once(request, forward):
        if request.body[:100] == weights[:100] and not damaged:
            request.body = request.body[::-1]
            damaged.append(request.headers["x-amz-checksum-crc32"])
        return forward()

    built_model(repo, files={"weights": weights})
    proxy.reset(damage_once)
    tritonpack.publish(repo, proxy.address(bucket))
    assert damaged[0]
    assert bucket.read("models/m/1/weights") == weights


def test_requests_do_not_grow_with_unchanged_models_or_with_the_history(repo, bucket, proxy):
    store = proxy.address(bucket)
    for number in range(30):
        plain_model(repo, f"m{number}")
    tritonpack.publish(repo, store)
    assert len(proxy.requests) < 3 * 30 + 25
    proxy.reset()
    tritonpack.publish(repo, store)
    assert [request.method for request in proxy.requests] == ["GET"] * 3
    plain_model(repo, "m0", version=2)
    proxy.reset()
    tritonpack.publish(repo, store)
    assert len([request for request in proxy.requests if "max-keys=1" not in request.path]) < 20
    proxy.reset()
    tritonpack.history(store)
    assert len(proxy.requests) == 2


def test_a_store_in_format_1_still_opens(tmp_path):
    """The fixture was written by the first version of tritonpack. Never regenerate it."""
    store = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "old") / "models"
    records = store.parent / ".tritonpack" / "models"
    records.parent.mkdir()
    (store.parent / "records").rename(records)
    assert [model.condition for model in tritonpack.status(store).models] == ["ok"]
    tritonpack.rollback(store, to=1)
    assert (store / "m" / "1" / "weights").read_text() == "first"


def test_damaged_or_newer_records_are_named(repo, folder):
    plain_model(repo)
    tritonpack.publish(repo, folder)
    for content, message in [('{"format": 2}', "upgrade tritonpack"), ("{", "damaged")]:
        write(folder.parent / ".tritonpack" / "models" / "head.json", content)
        with pytest.raises(TritonpackError, match=message):
            tritonpack.publish(repo, folder)


@pytest.mark.parametrize("dry_run", [True, False])
def test_stores_do_not_nest(repo, bucket, dry_run):
    plain_model(repo)
    store, root = bucket.address(), f"s3://{bucket.name}"
    tritonpack.publish(repo, store)
    before = bucket.keys("")
    with pytest.raises(UsageError, match="inside the store"):
        tritonpack.publish(repo, f"{store}/m", dry_run=dry_run)
    with pytest.raises(UsageError, match="inside the store"):
        tritonpack.publish(repo, f"{store}2", state=f"{store}/records", dry_run=dry_run)
    with pytest.raises(UsageError, match=f"holds the store {root}/models"):
        tritonpack.publish(repo, store.removesuffix("/models"), dry_run=dry_run)
    assert bucket.keys("") == before


def test_a_copy_of_a_store_does_not_write_to_its_records(repo, tmp_path, folder):
    built_model(repo)
    tritonpack.publish(repo, folder, state=tmp_path / "records")
    copy = shutil.copytree(folder, tmp_path / "copy")
    built_model(repo, factor=3)
    with pytest.raises(UsageError, match="is a copy of"):
        tritonpack.publish(repo, copy)
    assert tritonpack.history(folder).total == 1
    shutil.rmtree(folder)
    assert tritonpack.publish(repo, copy).release == 2


def test_a_mistyped_store_does_not_become_a_new_folder(repo, tmp_path, monkeypatch):
    plain_model(repo)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MC_HOST_minio", "http://key:secret@127.0.0.1:9")
    with pytest.raises(UsageError, match="is an alias of mc") as caught:
        tritonpack.publish(repo, "minio/models/prod")
    assert "mc://minio/models/prod" in caught.value.fix
    with pytest.raises(UsageError, match="a slash is missing"):
        tritonpack.publish(repo, "s3:/models/prod")
    with pytest.raises(UsageError, match="inside the repository"):
        tritonpack.publish(repo, repo / "store")
    write(tmp_path / "tritonpack.toml", '[targets.prod]\nstore = "./served"\n')
    with pytest.raises(UsageError, match='no target or folder "prdo"'):
        tritonpack.publish(repo, "prdo")
    assert tritonpack.publish(repo, "./minio/models/prod").release == 1
