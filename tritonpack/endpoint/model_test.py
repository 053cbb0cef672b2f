"""The checks of one model on one server. Each returns what it saw, or raises what is wrong."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from tritonpack.endpoint.client import Client, Reply
from tritonpack.endpoint.expectation import Expectation
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.generation import PROMPT, TritonText, generates_text, is_pipeline_step
from tritonpack.endpoint.readiness import failure_reasons, served_mark, visible_config
from tritonpack.endpoint.requests import guessed_inputs, known_cases, send_all
from tritonpack.endpoint.text_test import TOKENS, check_generation
from tritonpack.model import dtypes
from tritonpack.model.answers import Case
from tritonpack.model.arrays import Arrays
from tritonpack.model.compare import Comparison, compare
from tritonpack.model.signature import Signature
from tritonpack.model.tolerance import Criteria
from tritonpack.repository.config import Config

_TIMED_REQUESTS = 5


class ModelTest:
    def __init__(self, client: Client, expectation: Expectation) -> None:
        self._client, self._expected = client, expectation
        self._name, self._version = expectation.name, expectation.version
        self._accepted: Arrays = {}
        self._request: Callable[[], object] | None = lambda: self._send([self._accepted])
        """Repeats a request that the model has answered."""

    @cached_property
    def _signature(self) -> Signature:
        return self._client.signature(self._name, self._version)

    @cached_property
    def _config(self) -> Config:
        if self._expected.mark:  # the config is the proof of the release
            return self._client.config(self._name, self._version)
        return visible_config(self._client, self._name, self._version)

    def ready(self) -> str:
        client, versions = self._client, [str(version) for version in self._expected.versions]
        if not (missing := [one for one in versions or [""] if not client.is_model_ready(self._name, one)]):
            return f"version {', '.join(versions)}" if versions else ""
        reasons = failure_reasons(client, self._name, missing[0])
        if missing[0] and client.is_model_ready(self._name):
            problem = f"version {missing[0]} should answer, but {self._serving()} does"
            raise client.failure("wrong version", problem + reasons, passing=True)
        raise client.failure(
            "not ready", f"the model is not ready{reasons or ': the server has not loaded it'}"
        )

    def metadata(self) -> str:
        if self._expected.mark and (mark := served_mark(self._config)) != self._expected.mark:
            problem = (
                f"version {self._version} has the mark {mark or 'of no release'}, not {self._expected.mark}"
            )
            raise self._client.failure("wrong version", problem, passing=True)
        served, wanted = self._signature, self._expected.signature
        if wanted and (differences := list(_differences(served, wanted))):
            raise self._client.failure("wrong metadata", "; ".join(differences))
        if self._expected.mark:
            return f"release mark {self._expected.mark}"
        return "as in the repository" if wanted else "read from the server"

    def inference(self) -> str:
        cases = known_cases(self._expected, self._signature, self._config)
        if not cases and generates_text(self._signature):
            return self._generate()
        if not cases and is_pipeline_step(self._signature):
            self._request = None
            return "left to its ensemble, of which it is a step"
        replies = self._send([case.inputs for case in cases]) if cases else self._send_a_guess()
        self._accepted = cases[0].inputs if cases else self._accepted
        for reply in replies:
            if self._version and reply.version not in ("", self._version):
                raise self._client.failure(
                    "wrong version", f"version {reply.version} answered, not {self._version}"
                )
            if problem := next(self._form_faults(reply.outputs), None):
                raise self._client.failure("wrong answer", problem)
        criteria = self._expected.answers.criteria if self._expected.answers else Criteria()
        return self._compare(
            [pair for pair in zip(cases, replies, strict=False) if pair[0].outputs], criteria
        )

    def latency(self, limit_ms: float) -> str:
        if not self._request:
            return "left to its ensemble"
        return check_latency(self._client, self._request, limit_ms)

    def _generate(self) -> str:
        decoupled = self._config.model_transaction_policy.decoupled
        model = TritonText(self._client, self._name, self._version, self._signature, decoupled)
        self._request = partial(model.generate, PROMPT, TOKENS)
        return check_generation(model)

    def _serving(self) -> str:
        try:
            rows = [row for row in self._client.index() if row.name == self._name and row.state == "READY"]
        except EndpointError:
            rows = []
        return f"version {', '.join(row.version for row in rows)}" if rows else "another"

    def _send(self, requests: list[Arrays]) -> list[Reply]:
        return send_all(self._client, self._expected, self._config, requests)

    def _send_a_guess(self) -> list[Reply]:
        refusals = []
        for inputs in guessed_inputs(self._signature, self._config):
            self._accepted = inputs
            try:
                return self._send([inputs])
            except EndpointError as error:
                if error.kind != "rejected":
                    raise
                refusals.append(error.problem)
        raise self._client.failure("rejected", f"the model refused generated inputs: {refusals[0]}")

    def _form_faults(self, outputs: Arrays) -> Iterator[str]:
        streamed = self._config.model_transaction_policy.decoupled
        if not outputs:
            yield "the reply holds no output"
        for tensor in self._signature.outputs:
            if (array := outputs.get(tensor.name)) is None:
                yield from () if streamed else [f'the reply lacks "{tensor.name}"']
            elif dtypes.from_numpy(array.dtype) != tensor.dtype or not (
                streamed or tensor.admits(array.shape)
            ):
                yield f"the metadata promises {tensor}, but it is {dtypes.from_numpy(array.dtype)} {list(array.shape)}"

    def _compare(self, answered: list[tuple[Case, Reply]], criteria: Criteria) -> str:
        total = Comparison()
        for case, reply in answered:
            streamed = self._config.model_transaction_policy.decoupled
            wanted = {name: array.ravel() if streamed else array for name, array in case.outputs.items()}
            total |= compare(reply.outputs, wanted, criteria)
            if total.mismatches:
                raise self._client.failure("wrong answer", "; ".join(total.mismatches))
        random = {name for case, _ in answered for name in case.outputs if name in criteria.random_outputs}
        if criteria.tolerance.shapes_only or not any(case.outputs.keys() - random for case, _ in answered):
            return "only types and shapes were checked" + (": the output is random" if random else "")
        note = f"; random, so only types and shapes: {', '.join(sorted(random))}" if random else ""
        return (
            f"reference answers match ({len(answered)} sent), largest error {total.largest_error:.2g}{note}"
        )


def check_latency(client: Client, request: Callable[[], object], limit_ms: float) -> str:
    times = []
    for _ in range(_TIMED_REQUESTS):
        started = time.perf_counter()
        request()
        times.append(1000 * (time.perf_counter() - started))
    seen = f"{statistics.median(times):.1f} ms, the median of {len(times)} requests"
    if statistics.median(times) > limit_ms:
        raise client.failure("too slow", f"{seen}; the limit is {limit_ms:g} ms")
    return seen


def _differences(served: Signature, wanted: Signature) -> Iterator[str]:
    for role, ours, theirs in (
        ("input", served.inputs, wanted.inputs),
        ("output", served.outputs, wanted.outputs),
    ):
        by_name = {tensor.name: tensor for tensor in ours}
        for tensor in theirs:
            if not (found := by_name.pop(tensor.name, None)):
                yield f'the server has no {role} "{tensor.name}"'
            elif (found.dtype, found.dims) != (tensor.dtype, tensor.dims):
                yield f"the server has {role} {found}, but the repository has {tensor.dtype} {tensor.dims}"
        yield from (f'the server has an extra input "{name}"' for name in by_name if role == "input")
