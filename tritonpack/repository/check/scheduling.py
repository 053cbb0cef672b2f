"""Rules for batching, instances, the response cache, metrics and parameters."""

import re
from typing import Any

from tritonpack.repository.check.subject import Subject, listed
from tritonpack.repository.config import schema
from tritonpack.repository.config_parser import FieldPath
from tritonpack.repository.config_tokens import TEMPLATE

_BATCHER: FieldPath = ("dynamic_batching",)
_Group = schema.ModelInstanceGroup


def check_scheduling(model: Subject) -> None:
    """Triton applies these before any backend completes the config."""
    if (limit := model.config.max_batch_size) < 0:
        model.error(("max_batch_size",), f"max_batch_size is {limit}", "write 0 for no batching, or a limit")
    if model.config.HasField("dynamic_batching"):
        check_preferred_sizes(model, _BATCHER, model.config.dynamic_batching)
        _check_priorities(model, model.config.dynamic_batching)
        _check_ordering(model, model.config.dynamic_batching)
        _check_queue_delay(model, model.config.dynamic_batching)
    if not model.config.HasField("ensemble_scheduling"):
        for place, group in listed(model.config, (), "instance_group"):
            _check_devices(model, place, group)
            _check_profile_names(model, place, group)
    _check_response_cache(model)
    _check_metrics(model)
    _check_parameters(model)


def check_preferred_sizes(model: Subject, place: FieldPath, batcher: Any) -> None:
    limit = model.config.max_batch_size
    for item, size in listed(batcher, place, "preferred_batch_size"):
        if not 1 <= size <= limit:
            problem = f"preferred_batch_size has {size}, but max_batch_size is {limit}"
            fix = f"use sizes from 1 to {limit}" if limit > 0 else "set max_batch_size, or delete the sizes"
            model.error(item, problem, fix)


def profile_number(name: str) -> int | None:
    """Triton reads the leading digits of a profile's name."""
    match = re.match(r"\s*[+-]?[0-9]{1,10}(?![0-9])", name, re.ASCII)
    return int(match[0]) if match and 0 <= int(match[0]) < 2**31 else None


def _check_priorities(model: Subject, batcher: Any) -> None:
    if not (levels := batcher.priority_levels):
        return
    used = [((*_BATCHER, "default_priority_level"), batcher.default_priority_level)]
    used += [
        ((*_BATCHER, "priority_queue_policy", key), key) for key in sorted(batcher.priority_queue_policy)
    ]
    for place, level in used:
        if not 1 <= level <= levels:
            problem = f"{place[1]} has level {level}, but priority_levels is {levels}"
            model.error(place, problem, f"use a level from 1 to {levels}")


def _check_ordering(model: Subject, batcher: Any) -> None:
    if not batcher.preserve_ordering:
        return
    place = (*_BATCHER, "preserve_ordering")
    if batcher.priority_levels > 1:
        model.error(place, "preserve_ordering excludes several priority_levels", "keep one of the two")
    for policy in [batcher.default_queue_policy, *batcher.priority_queue_policy.values()]:
        if policy.default_timeout_microseconds and policy.timeout_action == schema.ModelQueuePolicy.DELAY:
            problem = "preserve_ordering excludes a queue policy that delays requests after a timeout"
            model.error(place, problem, "write  timeout_action: REJECT, or delete preserve_ordering")


def _check_queue_delay(model: Subject, batcher: Any) -> None:
    delay = batcher.max_queue_delay_microseconds
    if delay and model.config.max_batch_size > 1 and 1 not in batcher.preferred_batch_size:
        model.warn(
            (*_BATCHER, "max_queue_delay_microseconds"),
            f"every request that arrives alone waits {delay / 1000:g} ms for others to join its batch",
            "delete the delay unless you measured a gain: requests that queue up are batched without it",
        )


def _check_devices(model: Subject, place: FieldPath, group: Any) -> None:
    if group.kind not in _Group.Kind.values():
        model.error((*place, "kind"), f"there is no instance kind {group.kind}", "write KIND_GPU or KIND_CPU")
    elif group.gpus and group.kind in (_Group.KIND_CPU, _Group.KIND_MODEL):
        problem = f"an instance group of {_Group.Kind.Name(group.kind)} takes no gpus"
        model.error((*place, "gpus"), problem, "delete gpus, or write  kind: KIND_GPU")
    for item, gpu in listed(group, place, "gpus"):
        if gpu < 0:
            model.error(item, f"there is no GPU {gpu}", "number GPUs from 0, or delete gpus to use them all")
    if model.config.backend == "tensorrt" and group.kind == _Group.KIND_CPU:
        model.error((*place, "kind"), "a TensorRT plan cannot run on KIND_CPU", "write  kind: KIND_GPU")
    if model.config.backend == "tensorrt" and group.kind == _Group.KIND_MODEL:
        problem = "KIND_MODEL loads a plan only on a Triton built for multi-device TensorRT"
        model.warn((*place, "kind"), problem, "write  kind: KIND_GPU  for any other server")


def _check_profile_names(model: Subject, place: FieldPath, group: Any) -> None:
    if group.profile and not model.may_be_tensorrt:
        model.error((*place, "profile"), "profile is only for TensorRT", "delete it")
        return
    for item, name in listed(group, place, "profile"):
        if profile_number(name) is None:
            model.error(item, f'"{name}" is not the number of a profile', 'write numbers, as in [ "0", "1" ]')


def _check_response_cache(model: Subject) -> None:
    config = model.config
    excluded = {
        "sequence_batching": config.HasField("sequence_batching"),
        "a decoupled model": config.model_transaction_policy.decoupled,
    }
    for what, present in excluded.items():
        if present and config.response_cache.enable:
            model.error(("response_cache",), f"the response cache excludes {what}", "delete response_cache")


def _check_metrics(model: Subject) -> None:
    for place, control in listed(model.config.model_metrics, ("model_metrics",), "metric_control"):
        if not control.metric_identifier.family:
            fix = 'add  metric_identifier { family: "nv_inference_first_response_histogram_ms" }'
            model.error((*place, "metric_identifier"), "this metric_control names no family", fix)
        if not control.histogram_options.buckets:
            fix = "add  histogram_options { buckets: [ 10, 100, 1000 ] }  with your own bounds"
            model.error((*place, "histogram_options"), "this metric_control has no buckets", fix)


def _check_parameters(model: Subject) -> None:
    """Some backends take an unfilled template for "not set"."""
    for key, parameter in sorted(model.config.parameters.items()):
        if (hole := TEMPLATE.search(parameter.string_value)) and hole[0].startswith("$"):
            problem = f'parameter "{key}" holds the unfilled template {hole[0]}'
            model.warn(("parameters", key), problem, "replace it with its value, or delete the parameter")
