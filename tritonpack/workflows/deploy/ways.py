"""The way of rolling that a target's `roll` key names."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.roll.command import Command
from tritonpack.endpoint.roll.load import Load
from tritonpack.endpoint.roll.poll import Poll
from tritonpack.endpoint.roll.tir import Tir
from tritonpack.endpoint.roll.way import Way
from tritonpack.errors import TritonpackError
from tritonpack.project.targets import ClusterAccess, Target

if TYPE_CHECKING:
    from tritonpack.endpoint.cluster import Cluster


def way_to_roll(target: Target, connection: Connection, project_dir: Path) -> Way:
    if target.roll == "tir" and target.tir:
        return Tir(target.tir.endpoint_id)
    if target.roll == "command" and target.command:
        return Command(target.command, project_dir, connection.redact)
    if target.roll == "kubernetes" and target.kubernetes:
        cluster = connect_to_cluster(target.kubernetes)
        from tritonpack.endpoint.roll.kubernetes import Kubernetes

        return Kubernetes(cluster, target.kubernetes.deployment)
    return Load() if target.roll == "load" else Poll()


def connect_to_cluster(access: ClusterAccess) -> "Cluster":
    if not find_spec("lightkube"):
        raise TritonpackError(
            "the Kubernetes client is not installed", fix="install tritonpack with its `kubernetes` extra"
        )
    from tritonpack.endpoint.cluster import Cluster

    return Cluster(access.kubeconfig, access.context, access.namespace)
