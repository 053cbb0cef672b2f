from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import tritonpack
from tritonpack.cli.options import AsJson
from tritonpack.cli.output import format_size, print_json, say, showing_progress

if TYPE_CHECKING:
    from tritonpack.model.llm_fit import Footprint
    from tritonpack.workflows.inspect import Description


def inspect(
    path: Annotated[
        str,
        Argument(
            metavar="PATH", help="An ONNX file, a plan, a language model, a model folder or a repository."
        ),
    ],
    gpu_memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="Say how a language model fits a GPU of this size, as in 24GiB."),
    ] = None,
    max_seq_len: Annotated[
        int | None, Option(metavar="TOKENS", help="The sequence length to size a language model for.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a model's tensors, ranges, batching and origin."""
    with showing_progress() as progress:
        result = tritonpack.inspect(path, gpu_memory=gpu_memory, max_seq_len=max_seq_len, progress=progress)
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
    if model.llm:
        yield from _footprint_lines(model.llm)


def _footprint_lines(llm: "Footprint") -> Iterator[tuple[str, object]]:
    from tritonpack.model.llm_fit import in_mib

    limits, fit = llm.limits, llm.fit
    each = f" on each of {limits.gpus} GPUs" if limits.gpus > 1 else ""
    yield "max_seq_len", limits.max_seq_len
    yield "kv_cache_bytes_per_token", f"{llm.kv_cache_bytes_per_token}{each}"
    yield "weights", f"{in_mib(llm.weights)}{each}, from {llm.weights_from}"
    if not fit:
        return
    yield "activations", f"about {in_mib(fit.activations)} at {limits.max_num_tokens:,} tokens a step"
    yield "runtime", f"{in_mib(fit.runtime)} allowed"
    yield "room left", f"{in_mib(fit.room)} of {in_mib(fit.gpu_memory)}"
    yield "KV cache", f"{fit.kv_cache_tokens:,} tokens, in {limits.kv_cache_fraction:.0%} of that room"
    shorter = f"one of {fit.longest_sequence:,} would" if fit.longest_sequence else "no length would"
    advice = "" if fit.sequences else f"; {shorter}"
    yield "sequences that fit", f"{fit.sequences:,} of {limits.max_seq_len:,} tokens{advice}"
