"""Choose the requests that make up the load."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.generation import generates_text
from tritonpack.endpoint.requests import guessed_inputs, known_cases
from tritonpack.errors import UsageError, suggest
from tritonpack.model.arrays import Arrays, count_rows, describe_shapes
from tritonpack.model.signature import Signature
from tritonpack.repository.config import Config

_MOST_REQUESTS, _MOST_BYTES = 256, 2**26
_MOST_ELEMENTS = 2**28


class UnfitModelError(UsageError):
    """This kind of model cannot be measured or tuned, whatever the flags."""


@dataclass(frozen=True)
class RequestForm:
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By input, without the batch axis."""
    batch_size: int = 1
    shared_memory: bool = False

    def describe(self, inputs: Arrays) -> str:
        return describe_shapes(inputs) + " in shared memory" * self.shared_memory


def choose_requests(
    client: Client, expectation: Expectation, config: Config, form: RequestForm
) -> list[Arrays]:
    """The user's samples, else the release's, else generated ones. The server has accepted the first."""
    name, signature = expectation.name, client.signature(expectation.name)
    _refuse_unfit(name, signature, config, form)
    batched = bool(config.max_batch_size) or (form.batch_size > 1 and not config.name)
    shapes = _complete_shapes(signature, form, batched)
    known = [case.inputs for case in known_cases(expectation, signature, config)]
    if not expectation.samples:  # the release's other samples probe the ends of each range
        known = [one for one in known if _item_shapes(one, batched) == _item_shapes(known[0], batched)]
    refusals = []
    for samples in [known] if known else ([guess] for guess in guessed_inputs(signature, config)):
        cut = (one for sample in samples for one in _in_batches(sample, form.batch_size if batched else 0))
        requests = _first_few(_resized(one, shapes) for one in cut)
        try:
            client.infer(name, requests[0])
            return requests
        except EndpointError as error:
            if error.kind != "rejected":
                raise
            refusals.append(f"the model refused {describe_shapes(requests[0])}: {error.problem}")
    raise client.failure("rejected", refusals[0], fix="give inputs that it takes, with --shape or --samples")


def _refuse_unfit(name: str, signature: Signature, config: Config, form: RequestForm) -> None:
    if generates_text(signature):
        fix = f"time its tokens with  tritonpack bench URL -m {name}  or, in Python, tritonpack.bench_text"
        raise UnfitModelError(f'"{name}" is a language model, which is measured by its tokens', fix=fix)
    if config.model_transaction_policy.decoupled or config.HasField("sequence_batching"):
        kind = (
            "keeps state between requests" if config.HasField("sequence_batching") else "streams its replies"
        )
        fix = "name a model that gives one reply to each request, or measure this one with perf_analyzer"
        raise UnfitModelError(f'"{name}" {kind}, so independent requests cannot measure it', fix=fix)
    limit = max(1, config.max_batch_size)
    if form.batch_size < 1 or (config.name and form.batch_size > limit):
        problem = f'the batch size is {form.batch_size}, and "{name}" takes from 1 to {limit}'
        raise UsageError(problem, fix="change --batch-size")


def _complete_shapes(signature: Signature, form: RequestForm, batched: bool) -> dict[str, tuple[int, ...]]:
    """With the batch axis. An input that is not named follows a named one with the same dims."""
    tensors, shapes = {tensor.name: tensor for tensor in signature.inputs}, {}
    for name, sizes in form.shapes.items():
        if name not in tensors:
            raise UsageError(f'--shape: the model has no input "{name}"', fix=suggest(name, tensors))
        shape = shapes[name] = (form.batch_size, *sizes) if batched else tuple(sizes)
        if not tensors[name].admits(shape) or min(shape) < 1:
            fix = f"give sizes of 1 or more that fit {tensors[name].dims[batched:]}, where -1 is any size"
            raise UsageError(f'--shape: {list(sizes)} does not fit the input "{name}"', fix=fix)
        if math.prod(shape) > _MOST_ELEMENTS:
            problem = f'--shape: "{name}" would have {math.prod(shape):,} elements'
            raise UsageError(problem, fix=f"keep to {_MOST_ELEMENTS:,}")
    alike = {tuple(tensors[name].dims): shape for name, shape in shapes.items()}
    return {name: alike[dims] for name, one in tensors.items() if (dims := tuple(one.dims)) in alike} | shapes


def _item_shapes(inputs: Arrays, batched: bool) -> list[tuple[int, ...]]:
    return [array.shape[batched:] for array in inputs.values()]


def _in_batches(inputs: Arrays, size: int) -> Iterator[Arrays]:
    """The last batch is filled up from the start."""
    if not size:
        yield inputs
        return
    for start in range(0, count_rows(inputs), size):
        yield {name: array.take(range(start, start + size), 0, mode="wrap") for name, array in inputs.items()}


def _resized(inputs: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Repeating the values keeps indices valid."""
    return {
        name: np.resize(array, shapes[name]) if name in shapes else array for name, array in inputs.items()
    }


def _first_few(requests: Iterator[Arrays]) -> list[Arrays]:
    first = next(requests)
    room = _MOST_BYTES // max(1, sum(array.nbytes for array in first.values()))
    return [first, *islice(requests, max(0, min(room, _MOST_REQUESTS) - 1))]
