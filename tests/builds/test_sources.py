import hashlib
import io

import pytest

import tritonpack
from tests.support.building import refusal, tree
from tests.support.gateway import Certificates, http_server
from tests.support.models import parse_model, scale, write_model


def build(source, folder, **settings):
    return tritonpack.build(source, folder / "repo", backend="onnxruntime", **settings).models[0]


@pytest.fixture
def site(tmp_path, monkeypatch):
    certificates = Certificates.create(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    files, statuses = {"/m.onnx": parse_model(scale(2)).SerializeToString()}, []

    def answer(request, _):
        content = files.get(request.path.partition("?")[0], b"")
        tag = f'"{hashlib.md5(content).hexdigest()}"'
        statuses.append(404 if not content else 304 if request.headers.get("If-None-Match") == tag else 200)
        return statuses[-1], {"ETag": tag}, content if statuses[-1] == 200 else b""

    with http_server(answer, certificates) as url:
        yield url, files, statuses


def test_a_download_is_repeated_only_when_the_file_changes(site, tmp_path):
    url, files, statuses = site
    assert [build(f"{url}/m.onnx", tmp_path).version for _ in range(2)] == [1, 1]
    files["/m.onnx"] = parse_model(scale(3)).SerializeToString()
    assert build(f"{url}/m.onnx", tmp_path).version == 2
    digest = hashlib.sha256(files["/m.onnx"]).hexdigest()
    assert [build(f"{url}/m.onnx", tmp_path, sha256=digest).version for _ in range(2)] == [2, 2]
    assert statuses == [200, 304, 200, 200]


def test_a_signed_link_stays_secret(site, tmp_path):
    url, files, _ = site
    files["/signed.onnx"] = parse_model(scale(11)).SerializeToString()
    assert build(f"{url}/signed.onnx?sig=s3cr3t", tmp_path).manifest.source.name == f"{url}/signed.onnx"
    assert not any(b"s3cr3t" in content for content in tree(tmp_path / "repo").values())
    for address in (f"{url}/gone.onnx", "https://user:s3cr3t@127.0.0.1:1/m.onnx"):
        assert "s3cr3t" not in str(refusal(build, f"{address}?sig=s3cr3t", tmp_path))


def test_a_wrong_digest_is_refused(tmp_path):
    source = write_model(tmp_path / "m.onnx", scale(2))
    assert (
        hashlib.sha256(source.read_bytes()).hexdigest()
        in refusal(build, source, tmp_path, sha256="0" * 64).problem
    )
    assert "sha256" in refusal(build, "http://127.0.0.1:1/m.onnx", tmp_path).fix


def test_a_source_in_a_bucket(bucket, tmp_path):
    for version, factor in enumerate([2, 3], 1):
        content = parse_model(scale(factor)).SerializeToString()
        bucket.client.put_object(bucket.name, "onnx/m.onnx", io.BytesIO(content), len(content))
        assert build(bucket.address("onnx/m.onnx"), tmp_path).version == version
    assert "no such object" in refusal(build, bucket.address("onnx/other.onnx"), tmp_path).problem


def test_links_that_differ_only_in_their_query_are_different_files(tmp_path):
    files = {f"/get?id={factor}": parse_model(scale(factor)).SerializeToString() for factor in (2, 3)}
    with http_server(lambda request, _: (200, {}, files[request.path])) as url:
        table = '[models.m{0}]\nsource = "{1}"\nsha256 = "{2}"\nbackend = "onnxruntime"\n'
        tables = [
            table.format(path[-1], url + path, hashlib.sha256(content).hexdigest())
            for path, content in files.items()
        ]
        (tmp_path / "tritonpack.toml").write_text("".join(tables))
        repository = tritonpack.build(project_dir=tmp_path).repository
    assert [(repository / name / "1" / "model.onnx").read_bytes() for name in ("m2", "m3")] == list(
        files.values()
    )


@pytest.mark.parametrize("host", ["me:hunter2@127.0.0.1:99999", "me:hunter2/x@127.0.0.1:1", "[hunter2"])
def test_a_malformed_link_is_not_quoted(tmp_path, host):
    assert "hunter2" not in str(refusal(build, f"https://{host}/m.onnx?sig=hunter2", tmp_path))
