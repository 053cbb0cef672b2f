"""Rules for an ensemble that its own config decides."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tritonpack.errors import suggest
from tritonpack.repository.check.subject import ROLES, Role, Subject, listed, repeats
from tritonpack.repository.config_parser import FieldPath

_SCHEDULING: FieldPath = ("ensemble_scheduling",)


def steps(model: Subject) -> Iterator[tuple[FieldPath, Any]]:
    return listed(model.config.ensemble_scheduling, _SCHEDULING, "step")


def mapped(place: FieldPath, step: Any, role: Role) -> Iterator[tuple[FieldPath, str, str]]:
    """Each entry of one of a step's maps: its place, the member's tensor and the ensemble's."""
    for key, value in sorted(getattr(step, f"{role}_map").items()):
        yield (*place, f"{role}_map", key), key, value


def running_order(model: Subject) -> list[tuple[FieldPath, Any]]:
    """The steps that the ensemble's inputs can set off, each after those that feed it."""
    all_steps = list(steps(model))
    awaited = [set(step.input_map.values()) for _, step in all_steps]
    readers = defaultdict(list)
    for index, names in enumerate(awaited):
        for name in names:
            readers[name].append(index)
    order, ready = [], [tensor.name for tensor in model.config.input]
    for name in ready:
        for index in readers.pop(name, ()):
            awaited[index].remove(name)
            if not awaited[index]:
                order.append(all_steps[index])
                ready += all_steps[index][1].output_map.values()
    return order


def check_wiring(model: Subject) -> None:
    config = model.config
    if config.platform != "ensemble":
        if config.HasField("ensemble_scheduling"):
            fix = 'write  platform: "ensemble"  and no backend, or delete ensemble_scheduling'
            model.error(_SCHEDULING, "ensemble_scheduling is only for an ensemble", fix)
        return
    present = {field.name for field, _ in config.ListFields()}
    for name in sorted(present & {"instance_group", "optimization", "model_warmup"}):
        model.error((name,), f"an ensemble cannot have {name}", "move it to the members' configs")
    if not config.ensemble_scheduling.step:
        place = _SCHEDULING if "ensemble_scheduling" in present else ("platform",)
        model.error(place, "this ensemble has no step", "add  ensemble_scheduling { step [ ... ] }")
        return
    for place, step in steps(model):
        for name in ("model_name", "input_map", "output_map"):
            if not getattr(step, name):
                model.error(place, f"this step has no {name}", "give it model_name, input_map and output_map")
    if all(step.input_map and step.output_map for _, step in steps(model)):
        _check_flow(model)


def _check_flow(model: Subject) -> None:
    read, written = (
        [(at, name) for place, step in steps(model) for at, _, name in mapped(place, step, role)]
        for role in ROLES
    )
    inputs, outputs = ([((*at, "name"), one.name) for at, one in model.tensors(role)] for role in ROLES)
    sources = {name for _, name in written + inputs}
    sinks = {name for _, name in read + outputs}
    in_maps = {name for _, name in read + written}
    for place, name in repeats(written):
        model.error(place, f'"{name}" is written by two outputs', "give each output its own ensemble tensor")
    unfed = [(place, name) for place, name in read + outputs if name not in sources]
    for place, name in unfed:
        model.error(place, f'no step writes "{name}", and it is no input', suggest(name, sources))
    for place, name in written:
        if name not in sinks:
            fix = "read it in a step, make it an output, or delete this entry"
            model.error(place, f'"{name}" is written but never used', fix)
    for place, name in inputs:
        if name not in sinks or name not in in_maps:
            model.error(place, f'no step reads input "{name}"', "name it in an input_map, or delete it")
    if not unfed:
        _check_loops(model, read)


def _check_loops(model: Subject, read: list[tuple[FieldPath, str]]) -> None:
    ready = {name for _, step in running_order(model) for name in step.output_map.values()}
    ready |= {tensor.name for tensor in model.config.input}
    if stuck := [(place, name) for place, name in read if name not in ready]:
        names = ", ".join(sorted({f'"{name}"' for _, name in stuck}))
        model.error(stuck[0][0], f"the steps wait for each other in a loop, for {names}", "break the loop")
