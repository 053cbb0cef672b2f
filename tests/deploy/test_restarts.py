"""The ways of rolling that restart a real Triton."""

import json
import sys
import threading
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import pytest
from lightkube import ApiError, codecs
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from tests.support.building import refusal
from tests.support.gateway import TOKEN, http_gateway, http_server
from tests.support.kubernetes import control_plane
from tests.support.servers import wait_until

API_KEY = "key-7d1e5b9c3a2f"


@pytest.fixture
def hosted(site):
    site.restart_server()
    return site.configure(http=[site.servers[0].http_url], grpc=[site.servers[0].grpc_address])


class FakeTir:
    """The three calls of TIR's API that are used. Like the real one, it says Running whatever has loaded."""

    def __init__(self, site, shows_restarts=True):
        self.site, self.status, self.paths, self.restarts = site, "Running", set(), []
        self.shows_restarts = shows_restarts

    def __call__(self, request, body):
        url = urlsplit(request.path)
        query = parse_qs(url.query)
        self.paths.add((url.path, *query.get("project_id", []), *query["location"]))
        if query["apikey"] != [API_KEY] or request.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, errors=f"{request.path} is not open to {request.headers['Authorization']}")
        if request.command == "PUT":
            if (json.loads(body), self.status) != ({"action": "restart"}, "Running"):
                return self.reply(400, errors="it is not running")
            self.status = "Deploying" if self.shows_restarts else "Running"
            self.restarts.append(threading.Thread(target=self.restart))
            self.restarts[-1].start()
        return self.reply(200, data={"status": self.status})

    def restart(self):
        self.site.restart_server()
        self.status = "Running"

    def reply(self, code, **fields):
        return (
            code,
            {},
            json.dumps({"code": code, "data": {}, "errors": {}, "message": "", **fields}).encode(),
        )


@pytest.fixture
def tir(hosted, monkeypatch):
    fake, prefix = FakeTir(hosted), "/project/p-5/endpoint/is-77"
    with http_server(fake) as api, http_gateway(hosted.ports["http_port"], prefix=prefix) as url:
        settings = {
            "API_HOST": f"{api}/myaccount/",
            "API_KEY": API_KEY,
            "ACCESS_TOKEN": TOKEN,
            "PROJECT_ID": "5",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"E2E_TIR_{name}", value)
        hosted.configure(roll="tir", tir={"endpoint_id": 77}, http=[url + prefix])
        yield fake


def test_tir(site, tir):
    site.good(3).run("deploy")
    site.run("deploy")
    assert (site.factors(), len(tir.restarts)) == ([3], 1)
    error = refusal(site.unloadable().run, "deploy")
    assert (error.exit_code, site.factors(), len(tir.restarts)) == (3, [3], 3)
    assert "libcudnn is missing" in error.problem
    assert tir.paths == {("/myaccount/api/v1/gpu/serving/inference/77/", "5", "Delhi")}


def test_tir_with_a_team_and_a_status_that_never_changes(site, tir, monkeypatch):
    monkeypatch.setenv("E2E_TIR_TEAM_ID", "9")
    monkeypatch.setenv("E2E_TIR_LOCATION", "Chennai")
    monkeypatch.setattr("tritonpack.endpoint.roll.tir._SECONDS_TO_LEAVE_RUNNING", 0.5)
    tir.shows_restarts = False
    site.good(3).run("deploy")
    assert site.factors() == [3]
    assert tir.paths == {("/myaccount/api/v1/gpu/teams/9/projects/5/serving/inference/77/", "Chennai")}


def test_tir_refusals_come_before_the_publish_and_hold_no_secret(site, tir, monkeypatch):
    site.good(3)
    tir.status = "stopped"
    assert "is stopped" in refusal(site.run, "deploy").problem
    monkeypatch.setenv("E2E_TIR_API_KEY", "expired-key-123")
    message = str(refusal(site.run, "deploy"))
    assert "answered 401" in message
    assert not any(secret in message for secret in ["expired-key", TOKEN])
    monkeypatch.delenv("E2E_TIR_PROJECT_ID")
    assert "E2E_TIR_PROJECT_ID" in refusal(site.run, "deploy").problem
    assert len(site.outcomes()) == 1


REPORT = """
import json, os, sys, urllib.request
release = {name: value for name, value in os.environ.items() if name.startswith("TRITONPACK_")}
urllib.request.urlopen(sys.argv[1], json.dumps(release | {"argument": sys.argv[2]}).encode())
"""


def test_a_command_gets_the_release_in_its_environment_and_no_shell(hosted):
    calls = []

    def restart(_, body):
        calls.append(json.loads(body))
        hosted.restart_server()
        return 200, {}, b""

    with http_server(restart) as url:
        hosted.configure(roll="command", command=[sys.executable, "-c", REPORT, url, "$HOME; two words"])
        hosted.good(3).run("deploy")
        assert refusal(hosted.wrong().run, "deploy").exit_code == 3
        hosted.run("restart")
    assert hosted.factors() == [3]
    assert [
        (call["TRITONPACK_ACTION"], call["TRITONPACK_RELEASE"], call["TRITONPACK_MODELS"]) for call in calls
    ] == [
        ("deploy", "2", '{"scale": [2]}'),
        ("deploy", "3", '{"scale": [3]}'),
        ("rollback", "4", '{"scale": [2]}'),
        ("restart", "4", '{"scale": [2]}'),
    ]
    assert (calls[0]["argument"], calls[0]["TRITONPACK_REPOSITORY"]) == ("$HOME; two words", hosted.store)


def test_a_command_that_fails_hangs_or_is_missing(hosted, monkeypatch):
    monkeypatch.setenv("DEPLOY_PASSWORD", "correct-horse")
    hosted.good(3).configure(roll="command", command=["./missing.sh"])
    assert refusal(hosted.run, "deploy").exit_code == 2
    failing = "import os, sys; sys.exit('denied: ' + os.environ['DEPLOY_PASSWORD'])"
    error = refusal(hosted.configure(command=[sys.executable, "-c", failing]).run, "deploy")
    assert (error.exit_code, "status 1: denied: ***" in error.problem) == (4, True)
    error = refusal(hosted.configure(command=["sleep", "600"], timeout=1).run, "deploy")
    assert "did not end within" in error.problem
    assert [model.versions for model in hosted.run("status").models] == [(1,)]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with control_plane(folder) as admin:
        yield admin, folder


WORKLOAD = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME}
spec:
  progressDeadlineSeconds: 600
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec: {containers: [{name: triton, image: triton}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: NAME}
rules: [{apiGroups: [apps], resources: [deployments], resourceNames: [NAME], verbs: [get, patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: NAME}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: deployer}]
"""


class Node(threading.Thread):
    """Restarts Triton for each new pod, and then calls the pod ready. It leaves out the next `stuck` ones."""

    def __init__(self, admin, site, name):
        super().__init__()
        self.admin, self.site, self.app = admin, site, name
        self.pods, self.stuck, self.stop = [], 0, threading.Event()

    def run(self):
        while not self.stop.wait(0.1):
            for pod in self.admin.list(Pod, labels={"app": self.app}):
                if pod.metadata.name not in self.pods:
                    self.pods.append(pod.metadata.name)
                    self.start_pod(pod.metadata.name)

    def start_pod(self, name):
        if self.stuck:
            self.stuck -= 1
            return self.set_spec(progressDeadlineSeconds=2)
        self.set_spec(progressDeadlineSeconds=600)
        if self.pods[1:]:
            self.site.restart_server()
        ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
        with suppress(ApiError):
            return self.admin.patch(Pod.Status, name, ready, patch_type=PatchType.MERGE)

    def set_spec(self, **spec):
        self.admin.patch(Deployment, self.app, {"spec": spec}, patch_type=PatchType.MERGE)


@pytest.fixture
def node(hosted, cluster, bucket, monkeypatch):
    admin, folder = cluster
    for item in codecs.load_all_yaml(WORKLOAD.replace("NAME", bucket.name)):
        admin.create(item)
    monkeypatch.setenv("KUBECONFIG", f"{folder / 'absent'}:{folder / 'deployer'}")
    hosted.configure(roll="kubernetes", kubernetes={"deployment": bucket.name})
    node = Node(admin, hosted, bucket.name)
    node.start()
    wait_until(lambda: admin.get(Deployment, bucket.name).status.availableReplicas)
    yield node
    node.stop.set()
    node.join()


def test_kubernetes(site, node):
    site.good(3).run("deploy")
    site.run("deploy")
    assert (site.factors(), len(node.pods)) == ([3], 2)
    node.stuck = 1
    error = refusal(site.good(4).run, "deploy")
    assert (error.exit_code, "ProgressDeadlineExceeded" in error.problem, site.factors()) == (3, True, [3])


def test_kubernetes_refusals_come_before_the_publish(site, node, cluster):
    node.set_spec(paused=True)
    assert "paused" in refusal(site.good(3).run, "deploy").problem
    assert "403" in refusal(site.configure(kubernetes={"deployment": "other"}).run, "deploy").problem
    as_admin = {"deployment": "other", "kubeconfig": str(cluster[1] / "admin")}
    assert "404" in refusal(site.configure(kubernetes=as_admin).run, "deploy").problem
    assert (
        "nowhere"
        in refusal(site.configure(kubernetes=as_admin | {"context": "nowhere"}).run, "deploy").problem
    )
    assert len(site.outcomes()) == 1
