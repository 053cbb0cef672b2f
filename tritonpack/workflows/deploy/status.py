"""What each of a target's replicas serves, beside the store's records."""

from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.readiness import failure_reasons
from tritonpack.endpoint.replicas import Serving, read_serving
from tritonpack.errors import UsageError
from tritonpack.project.targets import Target
from tritonpack.records import Record
from tritonpack.store.parallel import each
from tritonpack.store.status import Status
from tritonpack.workflows.endpoints import connection_to

_SECONDS = 10


class ReplicaStatus(Record):
    address: str
    problem: str = ""
    """Why it cannot be asked, or is not ready."""
    models: dict[str, Serving] = {}
    behind: tuple[str, ...] = ()
    """The models that it does not serve as the records have them."""


class TargetStatus(Status):
    replicas: tuple[ReplicaStatus, ...]


def with_replicas(status: Status, target: Target) -> TargetStatus:
    def ask(address: str) -> ReplicaStatus:
        try:
            with HttpClient(address, connection_to(target, timeout=_SECONDS)) as client:
                problem = (
                    ""
                    if client.is_ready()
                    else client.connection.redact(f"not ready{failure_reasons(client)}")
                )
                serving = {model.name: read_serving(client, model.name) for model in status.models}
        except (EndpointError, UsageError) as error:
            return ReplicaStatus(address=address, problem=error.problem)
        behind = [
            one.name
            for one in status.models
            if serving[one.name] != Serving(versions=one.versions, mark=one.mark)
        ]
        return ReplicaStatus(address=address, problem=problem, models=serving, behind=tuple(behind))

    return TargetStatus(**dict(status), replicas=tuple(each(ask, target.http)))
