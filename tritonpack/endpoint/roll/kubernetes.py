"""A rollout restart of a Deployment. It needs only `get` and `patch` on that one object."""

import time
from datetime import UTC, datetime
from typing import Any

from lightkube.resources.apps_v1 import Deployment
from lightkube.types import PatchType

from tritonpack.endpoint.cluster import Cluster, ClusterUnreachableError
from tritonpack.endpoint.roll.way import Order, Way
from tritonpack.errors import TritonpackError

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_PAUSE_SECONDS = 0.5


class Kubernetes(Way):
    restarts = True

    def __init__(self, cluster: Cluster, deployment: str) -> None:
        self._cluster, self._name = cluster, deployment
        self._where = f"deployment/{deployment} in {cluster.namespace}"

    def prepare(self) -> None:
        if self._read().spec.paused:  # it would accept the patch and never roll
            fix = f"run  kubectl rollout resume deployment/{self._name}"
            raise TritonpackError("the Deployment is paused", where=self._where, fix=fix)
        self._patch(dry_run=True)

    def restart(self, order: Order) -> None:
        self._patch(dry_run=False)
        state = "its state is unknown"
        while time.monotonic() < order.deadline:
            try:
                if not (state := self._unfinished(self._read())):
                    return
            except ClusterUnreachableError as error:
                state = error.problem
            time.sleep(_PAUSE_SECONDS)
        raise self._failure(f"the rollout did not finish within the target's timeout: {state}")

    def _read(self) -> Any:
        with self._cluster.calling(self._where) as client:
            return client.get(Deployment, self._name)

    def _patch(self, *, dry_run: bool) -> None:
        now = datetime.now(UTC).isoformat()  # with microseconds: an unchanged value starts nothing
        patch = {"spec": {"template": {"metadata": {"annotations": {_RESTARTED_AT: now}}}}}
        with self._cluster.calling(self._where) as client:
            client.patch(Deployment, self._name, patch, patch_type=PatchType.MERGE, dry_run=dry_run)

    def _unfinished(self, deployment: Any) -> str:
        status, wanted = deployment.status, deployment.spec.replicas
        if (status.observedGeneration or 0) < deployment.metadata.generation:
            return "the controller has not seen it"  # until then the status is that of the rollout before
        for condition in status.conditions or ():
            if condition.reason == "ProgressDeadlineExceeded":
                raise self._failure(f"the rollout failed with ProgressDeadlineExceeded: {condition.message}")
        updated, running, available = (
            n or 0 for n in (status.updatedReplicas, status.replicas, status.availableReplicas)
        )
        if updated == running == available == wanted:
            return ""
        return f"{updated} of {wanted} pods are new, {running - updated} are old, {available} are available"

    def _failure(self, problem: str) -> TritonpackError:
        return TritonpackError(problem, where=self._where, fix="read the new pods' logs for Triton's reason")
