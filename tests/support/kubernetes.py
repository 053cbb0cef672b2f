"""A real Kubernetes control plane on loopback. It has no node, so the tests play that part."""

import json
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import lightkube
import pytest
from lightkube.resources.core_v1 import Namespace

from tests.support.gateway import Certificates
from tests.support.servers import find_program, free_port, running, wait_until

USERS = {"admin": "system:masters", "deployer": "deployers"}


def write_kubeconfig(folder, port, user):
    config = {
        "current-context": "test",
        "clusters": [
            {
                "name": "test",
                "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"},
            }
        ],
        "users": [{"name": user, "user": {"token": f"{user}-0123456789"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": "default"}}],
    }
    (folder / user).write_text(json.dumps(config))


@contextmanager
def control_plane(folder):
    """Gives an admin's client. `folder` gets a kubeconfig for each of USERS, under that name."""
    programs = [find_program(name) for name in ("etcd", "kube-apiserver", "kube-controller-manager")]
    if not all(programs):
        pytest.skip("etcd and the Kubernetes servers are not installed")
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    Certificates.create(folder)
    subprocess.run(
        ["openssl", "genrsa", "-out", "accounts.key", "2048"], cwd=folder, check=True, capture_output=True
    )
    (folder / "tokens.csv").write_text(
        "".join(f"{user}-0123456789,{user},{user},{group}\n" for user, group in USERS.items())
    )
    for user in USERS:
        write_kubeconfig(folder, port, user)
    etcd = f"""--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"""
    api = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
        --endpoint-reconciler-type=none --tls-cert-file=server.pem --tls-private-key-file=server.pem
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=https://127.0.0.1:{port} --service-account-key-file=accounts.key
        --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"""
    controllers = """--kubeconfig=admin --bind-address=127.0.0.1 --secure-port=0 --leader-elect=false
        --controllers=deployment,replicaset,job,garbagecollector"""
    with ExitStack() as stack:
        for program, flags in zip(programs[:2], (etcd, api), strict=True):
            stack.enter_context(running([program, *flags.split()], cwd=folder))
        admin = lightkube.Client(lightkube.KubeConfig.from_file(folder / "admin"))

        def is_up():
            with suppress(httpx2.HTTPError):
                return admin.get(Namespace, "default")

        wait_until(is_up, timeout=120, what="the API server")
        stack.enter_context(running([programs[2], *controllers.split()], cwd=folder))
        yield admin
