"""A CA as `openssl req` makes it, with no key usage extension, is trusted wherever TLS is spoken."""

import hashlib
import json
import shutil
import subprocess

import pytest
from lightkube.resources.core_v1 import Pod

import tritonpack
from tests.support.building import build_graph, serving
from tests.support.gateway import TOKEN, Certificates, grpc_gateway, http_gateway, http_server
from tests.support.models import scale, write_model
from tritonpack.endpoint.cluster import Cluster

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl")


def certify(folder, host="127.0.0.1"):
    names = f"-subj /CN=triton -addext subjectAltName=IP:{host}"
    for line in [
        "-subj /CN=ours -keyout ca.key -out ca.pem",
        f"{names} -CA ca.pem -CAkey ca.key -keyout server.pem -out server.pem",
    ]:
        command = f"openssl req -x509 -newkey rsa:2048 -nodes {line}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return Certificates(folder / "ca.pem", folder / "server.pem", None)


@pytest.mark.parametrize(("host", "failures"), [("127.0.0.1", []), ("127.0.0.2", ["tls", "tls"])])
def test_by_smoke_and_only_for_the_certificates_host(tmp_path, host, failures):
    certificates = certify(tmp_path, host)
    with (
        serving(build_graph(tmp_path, scale(2)).path.parent) as server,
        http_gateway(server.http_port, certificates=certificates) as url,
        grpc_gateway(server.grpc_address, certificates=certificates) as grpc,
    ):
        report = tritonpack.smoke(url, grpc=grpc, token=TOKEN, ca_cert=certificates.ca)
    assert [check.failure for check in report.checks if check.failure] == failures


def test_by_downloads(tmp_path, monkeypatch):
    certificates, model = certify(tmp_path), write_model(tmp_path / "m.onnx", scale(2)).read_bytes()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    digest = hashlib.sha256(model).hexdigest()
    with http_server(lambda *_: (200, {}, model), certificates) as url:
        tritonpack.build(f"{url}/m.onnx", tmp_path / "repo", sha256=digest, backend="onnxruntime")
    assert (tmp_path / "repo/m/1/model.onnx").read_bytes() == model


def test_by_the_kubernetes_client(tmp_path):
    certificates, kubeconfig = certify(tmp_path), tmp_path / "kubeconfig"
    with http_server(lambda *_: (200, {}, b'{"metadata": {"name": "answered"}}'), certificates) as url:
        settings = {
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "users": [{"name": "u", "user": {"token": TOKEN}}],
        }
        kubeconfig.write_text(json.dumps(settings))
        with Cluster(kubeconfig).calling("pod") as client:
            assert client.get(Pod, "any").metadata.name == "answered"
