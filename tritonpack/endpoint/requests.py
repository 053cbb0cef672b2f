"""Requests that a served model accepts, and the way to send them that its config asks for."""

import secrets
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from tritonpack.endpoint.client import Client, Parameters, Reply
from tritonpack.endpoint.expectation import Expectation
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Arrays
from tritonpack.model.sample_files import read_samples, split_batches
from tritonpack.model.samples import Sampler, Style, likely_sizes
from tritonpack.model.signature import Signature
from tritonpack.repository.config import Config, schema

_GUESSES = 6
_SAFE_STYLES: tuple[Style, ...] = ("ones", "zeros")
"""With no graph to read, nothing says how large an index may be."""


def known_cases(expectation: Expectation, signature: Signature, config: Config) -> list[Case]:
    """The user's samples, or else the release's."""
    if expectation.samples:
        optional = [entry.name for entry in config.input if entry.optional]
        if config.model_transaction_policy.decoupled:
            joined = [tensor.model_copy(update={"shape": ("values",)}) for tensor in signature.outputs]
            signature = Signature(inputs=signature.inputs, outputs=tuple(joined))
        cases = read_samples(expectation.samples, signature, expectation.expected, optional)
        return split_batches(cases, config.max_batch_size)
    return expectation.answers.cases if expectation.answers else []


def guessed_inputs(signature: Signature, config: Config) -> Iterator[Arrays]:
    """Inputs worth trying, the likeliest first: in the warm-up's shapes, if there is one."""
    optional = {entry.name for entry in config.input if entry.optional}
    inputs = [tensor for tensor in signature.inputs if tensor.name not in optional] or signature.inputs
    known = {str(tensor.shape[0]): 1 for tensor in inputs if tensor.shape and config.max_batch_size}
    for warmup in config.model_warmup[:1]:
        for tensor in (tensor for tensor in inputs if tensor.name in warmup.inputs):
            dims = (tensor.shape or ())[bool(config.max_batch_size) :]
            known |= dict(zip(map(str, dims), warmup.inputs[tensor.name].dims, strict=False))
    guesses = (
        Sampler(inputs, style=style).generate(sizes)
        for style in _SAFE_STYLES
        for sizes in islice(likely_sizes(inputs, known), 3)
    )
    return islice(guesses, _GUESSES)


def send_all(
    client: Client, expectation: Expectation, config: Config, requests: Sequence[Arrays]
) -> list[Reply]:
    """A sequence model gets them as one sequence. A decoupled model's replies are joined into flat lists."""
    sequence = _new_sequence_id(config)
    replies = []
    for number, inputs in enumerate(requests):
        parameters: Parameters = {}
        if config.HasField("sequence_batching"):
            parameters = {
                "sequence_id": sequence,
                "sequence_start": number == 0,
                "sequence_end": number == len(requests) - 1,
            }
        if config.model_transaction_policy.decoupled:
            replies.append(_join(client.stream(expectation.name, inputs, expectation.version, parameters)))
        else:
            replies.append(client.infer(expectation.name, inputs, expectation.version, parameters))
    return replies


def _new_sequence_id(config: Config) -> int | str:
    number = 2**30 + secrets.randbelow(2**30)
    controls = [control for entry in config.sequence_batching.control_input for control in entry.control]
    return f"smoke-{number}" if any(one.data_type == schema.TYPE_STRING for one in controls) else number


def _join(replies: list[Reply]) -> Reply:
    names = dict.fromkeys(name for reply in replies for name in reply.outputs)
    joined = {
        name: np.concatenate([one.outputs[name].ravel() for one in replies if name in one.outputs])
        for name in names
    }
    return Reply(replies[0].version if replies else "", joined)
