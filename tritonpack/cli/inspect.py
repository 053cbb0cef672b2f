from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument

import tritonpack
from tritonpack.cli.options import AsJson
from tritonpack.cli.output import format_size, print_json, say, showing_progress

if TYPE_CHECKING:
    from tritonpack.workflows.inspect import Description


def inspect(
    path: Annotated[
        str, Argument(metavar="PATH", help="An ONNX file, a plan, a model folder or a repository.")
    ],
    as_json: AsJson = False,
) -> None:
    """Show a model's tensors, ranges, batching and origin."""
    with showing_progress() as progress:
        result = tritonpack.inspect(path, progress=progress)
    if as_json:
        print_json(result)
        return
    for model in result.models:
        say(f"{model.name} ({model.kind})")
        lines = list(_lines(model))
        width = max(len(label) for label, _ in lines)
        for label, value in lines:
            say(f"  {label:{width}}  {value}")


def _lines(model: "Description") -> Iterator[tuple[str, object]]:
    if model.versions:
        yield "version", ", ".join(map(str, model.versions))
    if model.signature:
        yield from (("input", tensor) for tensor in model.signature.inputs)
        yield from (("output", tensor) for tensor in model.signature.outputs)
    yield "batching", (f"up to {model.max_batch_size}; " if model.max_batch_size else "") + model.batching
    for file, plan in model.plans.items():
        gpu = f"{plan.gpu.name} ({plan.gpu.compute_capability})" if plan.gpu else "no GPU"
        memory = f", {format_size(plan.instance_memory)} an instance" if plan.instance_memory else ""
        yield file, f"{plan.builder} {plan.tensorrt_version}, {gpu}{memory}"
        for index, profile in enumerate(plan.profiles):
            for name, sizes in profile.items():
                yield (
                    f"profile {index}",
                    f'"{name}" {list(sizes.min)} to {list(sizes.max)}, usually {list(sizes.opt)}',
                )
    yield from model.provenance.items()
