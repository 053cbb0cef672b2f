"""How two configs differ, for people and for the model's clients."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict

from tritonpack.repository.config import Config, schema
from tritonpack.store.configs import bare


def changed_fields(old: Config, new: Config) -> list[str]:
    before, after = (
        dict(_leaves(MessageToDict(bare(c), preserving_proto_field_name=True))) for c in (old, new)
    )
    return [
        f"{field}: {before.get(field, 'unset')} -> {after.get(field, 'unset')}"
        for field in before | after
        if before.get(field) != after.get(field)
    ]


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and isinstance(value[0], dict):
        for position, inner in enumerate(value):
            yield from _leaves(inner, f"{path}[{inner.get('name', position)}]")
    elif path:
        yield path, f"[{', '.join(map(str, value))}]" if isinstance(value, list) else str(value)


def breaking_changes(old: Config, new: Config) -> list[str]:
    """What makes a request fail, or its answer differ in form. Tensors left to auto-complete are unknown."""
    found = []
    if 0 < new.max_batch_size < old.max_batch_size:
        found.append(f"batches above {new.max_batch_size} are refused (the limit was {old.max_batch_size})")
    if old.input and new.input:
        found += _tensor_breaks("input", old, new)
        required = {tensor.name for tensor in old.input if not tensor.optional}
        found += [
            f'input "{t.name}" is now required'
            for t in new.input
            if not t.optional and t.name not in required
        ]
    if old.output and new.output:
        found += _tensor_breaks("output", old, new)
    return found


def _tensor_breaks(kind: str, old: Config, new: Config) -> Iterator[str]:
    now = {tensor.name: tensor for tensor in getattr(new, kind)}
    for tensor in getattr(old, kind):
        name = f'{kind} "{tensor.name}"'
        if tensor.name not in now:
            yield f"{name} is gone"
            continue
        if tensor.data_type != now[tensor.name].data_type:
            types = [schema.DataType.Name(one.data_type) for one in (tensor, now[tensor.name])]
            yield f"{name} changes from {types[0]} to {types[1]}"
        before, after = _shape(old, tensor), _shape(new, now[tensor.name])
        if not (_fits(before, after) if kind == "input" else _fits(after, before)):
            yield f"{name} changes shape from {before} to {after}"


def _shape(config: Config, tensor: Any) -> list[int]:
    return [-1] * (config.max_batch_size > 0) + list(tensor.dims)


def _fits(given: list[int], allowed: list[int]) -> bool:
    return len(given) == len(allowed) and all(a in (-1, g) for g, a in zip(given, allowed, strict=True))


def old_version_may_not_load(old: Config, new: Config) -> list[str]:
    """Why a version made for the old config may fail under the new one."""
    backends = [config.backend or config.platform.partition("_")[0] for config in (old, new)]
    tensors = [_tensors(config) for config in (old, new)]
    found = ["its inputs or outputs change"] if all(tensors) and tensors[0] != tensors[1] else []
    if all(backends) and backends[0] != backends[1]:
        found.append(f"its backend changes to {backends[1]}")
    if backends[0] == "tensorrt" and new.max_batch_size > old.max_batch_size > 0:
        found.append("max_batch_size grows beyond what the old plan allows")
    return found


def _tensors(config: Config) -> dict[str, object]:
    return {one.name: (one.data_type, _shape(config, one)) for one in (*config.input, *config.output)}
