"""Triton's own statistics for a model."""

from typing import Any, NamedTuple

import grpc
from google.protobuf import json_format
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.grpc_client import GrpcClient
from tritonpack.endpoint.http_client import HttpClient, model_path

_COMPUTE = ("compute_input", "compute_infer", "compute_output")


class ServerCounts(NamedTuple):
    requests: int
    items: int
    batches: int
    queue_ns: int
    compute_ns: int


def read_counts(client: HttpClient | GrpcClient, model: str) -> ServerCounts | None:
    """Summed over versions. None where a gateway keeps the route private."""
    try:
        versions = _fetch(client, model).model_stats
    except (EndpointError, grpc.RpcError, json_format.ParseError, TypeError):
        return None
    times = [version.inference_stats for version in versions]
    return ServerCounts(
        requests=sum(one.success.count for one in times),
        items=sum(version.inference_count for version in versions),
        batches=sum(version.execution_count for version in versions),
        queue_ns=sum(one.queue.ns for one in times),
        compute_ns=sum(getattr(one, part).ns for one in times for part in _COMPUTE),
    )


def means_between(before: ServerCounts | None, after: ServerCounts | None) -> dict[str, float]:
    """Fields of a `Point`. Counts that fall come from a reload, or from two replicas."""
    if not (before and after):
        return {}
    gained = ServerCounts(*(new - old for old, new in zip(before, after, strict=True)))
    if min(gained) < 0 or not (gained.requests and gained.batches):
        return {}
    return {
        "queue_ms": round(gained.queue_ns / gained.requests / 1e6, 3),
        "compute_ms": round(gained.compute_ns / gained.requests / 1e6, 3),
        "mean_batch_size": round(gained.items / gained.batches, 2),
    }


def _fetch(client: HttpClient | GrpcClient, model: str) -> Any:
    if isinstance(client, HttpClient):
        fields = client.get_json(f"{model_path(model)}/stats")
        return json_format.ParseDict(
            fields, service_pb2.ModelStatisticsResponse(), ignore_unknown_fields=True
        )
    return service_pb2_grpc.GRPCInferenceServiceStub(client.channel).ModelStatistics(
        service_pb2.ModelStatisticsRequest(name=model),
        metadata=client.metadata,
        timeout=client.connection.timeout,
    )
