"""Run Kubernetes Jobs to their end."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lightkube import ApiError
from lightkube.resources.batch_v1 import Job
from lightkube.resources.core_v1 import Pod
from lightkube.types import CascadeType

from tritonpack.endpoint.cluster import Cluster, ClusterUnreachableError
from tritonpack.errors import TritonpackError, collecting, raise_all
from tritonpack.progress import Event, Progress

_PAUSE_SECONDS = 1
_HOPELESS = {"ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}


def run_jobs(cluster: Cluster, jobs: Sequence[Mapping[str, Any]], timeout: float, progress: Progress) -> None:
    """Jobs outlive an interrupted run, and the next one follows those that it finds under the same names."""
    states = {_start(cluster, job): "" for job in jobs}
    errors: list[TritonpackError] = []
    deadline = time.monotonic() + timeout
    while states and time.monotonic() < deadline:
        for name, before in list(states.items()):
            del states[name]
            with collecting(errors):
                if (state := _state(cluster, name)) != before:
                    progress(Event(f"job {name}: {state}"))
                states |= {} if state == "complete" else {name: state}
        time.sleep(_PAUSE_SECONDS if states else 0)
    late = [
        _failure(cluster, name, f"is still {state} after `fleet.timeout`") for name, state in states.items()
    ]
    raise_all(errors + late)


def _start(cluster: Cluster, description: Mapping[str, Any]) -> str:
    name: str = description["metadata"]["name"]
    with cluster.calling(f"job/{name}") as client:
        with suppress(ApiError):
            if not _ending(client.get(Job, name)):
                return name
            client.delete(Job, name, cascade=CascadeType.BACKGROUND)
        job: Any = Job.from_dict(dict(description))
        client.create(job)
    return name


def _ending(job: Any) -> Any:
    return next(
        (
            one
            for one in job.status.conditions or ()
            if one.type in ("Complete", "Failed") and one.status == "True"
        ),
        None,
    )


def _state(cluster: Cluster, name: str) -> str:
    try:
        with cluster.calling(f"job/{name}") as client:
            job: Any = client.get(Job, name)
            pods: list[Any] = list(
                client.list(Pod, labels={"batch.kubernetes.io/controller-uid": job.metadata.uid})
            )
    except ClusterUnreachableError:
        return "out of reach"
    containers = [container.state for pod in pods for container in pod.status.containerStatuses or ()]
    if ending := _ending(job):
        if ending.type == "Complete":
            return "complete"
        said = next(
            (one.terminated.message for one in containers if one.terminated and one.terminated.message), None
        )
        raise _failure(cluster, name, f"failed: {said or ending.message}")
    for waiting in (one.waiting for one in containers if one.waiting and one.waiting.reason in _HOPELESS):
        with cluster.calling(f"job/{name}") as client:
            client.delete(Job, name, cascade=CascadeType.BACKGROUND)
        raise TritonpackError(
            f"job {name} cannot start: {waiting.message}", fix="check `fleet.image` and `fleet.secret`"
        )
    unplaced = [
        one.message for pod in pods for one in pod.status.conditions or () if one.reason == "Unschedulable"
    ]
    return (
        f"waiting for a node ({unplaced[0]})"
        if unplaced
        else (pods[0].status.phase if pods else "pending").lower()
    )


def _failure(cluster: Cluster, name: str, what: str) -> TritonpackError:
    return TritonpackError(f"job {name} {what}", fix=f"see  kubectl logs -n {cluster.namespace} job/{name}")
