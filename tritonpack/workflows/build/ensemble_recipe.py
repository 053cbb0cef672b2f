"""An ensemble of the project's other models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.model.answers import Answers, Case
from tritonpack.model.arrays import Arrays, count_rows, rows
from tritonpack.model.compare import output_scales
from tritonpack.model.sample_files import read_samples
from tritonpack.model.samples import Sampler, likely_sizes
from tritonpack.model.tolerance import Criteria
from tritonpack.progress import Event, Progress
from tritonpack.project.models import Model, Step
from tritonpack.repository.config import Config
from tritonpack.repository.ensemble import Member, generate_ensemble
from tritonpack.repository.manifest import ANSWERS, Parity
from tritonpack.repository.served import served_signature
from tritonpack.repository.writer import Draft
from tritonpack.server.installation import InstallationError
from tritonpack.workflows.build.compiled import answers_to_keep
from tritonpack.workflows.build.recipe import Built, Recipe, Run
from tritonpack.workflows.build.references import check_box_outputs

_FAULT_IN_THE_CODE = re.compile(r"\b(Name|Syntax|Indentation|Type|Attribute|Key|Index|Value)Error\b")
"""Anything else, such as a missing package, backend or GPU, may be otherwise on the real server."""


class EnsembleRecipe(Recipe):
    def __init__(
        self,
        name: str,
        settings: Model,
        project: str | None,
        steps: Sequence[Step],
        recipes: Mapping[str, Recipe],
    ) -> None:
        super().__init__(name, settings, project)
        self._steps, self._recipes = steps, recipes
        self.needs = tuple(dict.fromkeys(step.model for step in steps))

    def fingerprint(self) -> object:
        return [[step.model_dump() for step in self._steps], self.settings.outputs]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        settings = self.settings
        members = [
            Member(built[one.model].config, built[one.model].version, one.inputs, one.outputs)
            for one in self._steps
        ]
        config, labels = self.customise(
            generate_ensemble(self.name, members, settings.outputs, settings.max_batch_size)
        )
        signature = served_signature(config)
        check_box_outputs(self.name, settings.tolerance, signature)
        member_answers = {name: answers for name in self.needs if (answers := built[name].answers)}
        if settings.samples:
            cases = read_samples(settings.samples, signature, settings.expected)
        else:
            cases = [Case(inputs, {}) for inputs in _requests(config, member_answers)]
        cases = answers_to_keep(cases, config.max_batch_size, Criteria()).cases
        parity = Parity(outcome="not needed", detail="its answers come from the sources of its steps")
        if not cases[0].outputs and not (cases := self._answered(cases, config, built, progress))[0].outputs:
            parity = Parity(outcome="not run", detail="it has no reference answers")
        criteria = Criteria(
            tolerance=settings.tolerance,
            share=max(
                (answers.criteria.share for answers in member_answers.values()), default=Criteria().share
            ),
            scales=output_scales(case.outputs for case in cases),
            random_outputs=_random_outputs(config, member_answers),
            rounds=any(answers.criteria.rounds for answers in member_answers.values()),
        )
        batching = (
            "as far as all its steps batch" if config.max_batch_size else "off: not all of its steps batch"
        )
        manifest = self.manifest(
            built, kind="ensemble", signature=signature, batching=batching, parity=parity
        )
        return Draft(config, manifest, {ANSWERS: Answers(cases, criteria).dump()}, labels)

    def _answered(
        self, cases: list[Case], config: Config, built: Mapping[str, Built], progress: Progress
    ) -> list[Case]:
        with ExitStack() as stack:
            try:
                run = stack.enter_context(self._chain(config, built, progress))
            except (UsageError, InstallationError):
                raise
            except TritonpackError as error:
                if _FAULT_IN_THE_CODE.search(error.problem):
                    raise TritonpackError(
                        f"models.{self.name}: {error.problem}", fix="correct that step's model.py"
                    ) from error
                advice = "a step cannot run here, so without `samples` and `expected` only shapes are checked"
                again = "then delete this ensemble's folder from the repository, and build again"
                fix = f"\n  fix: {error.fix}; {again}" if error.fix else ""
                progress(Event(f"{advice}: {error.problem}{fix}", warning=True))
                return cases
            try:
                return [Case(case.inputs, run(case.inputs)) for case in cases]
            except TritonpackError as error:
                problem = f"models.{self.name}: its steps do not run together: {error.problem}"
                raise TritonpackError(
                    problem, fix="check the wiring, or give real inputs in `samples`"
                ) from error

    @contextmanager
    def reference(self, built: Mapping[str, Built], progress: Progress) -> Iterator[Run]:
        with self._chain(built[self.name].config, built, progress) as run:
            yield run

    @contextmanager
    def _chain(self, config: Config, built: Mapping[str, Built], progress: Progress) -> Iterator[Run]:
        def run(inputs: Arrays) -> Arrays:
            tensors = dict(inputs)
            for step in config.ensemble_scheduling.step:
                outputs = members[step.model_name](
                    {own: tensors[name] for own, name in step.input_map.items()}
                )
                tensors |= {name: outputs[own] for own, name in step.output_map.items()}
            return {entry.name: tensors[entry.name] for entry in config.output}

        with ExitStack() as stack:
            members = {
                name: stack.enter_context(self._recipes[name].reference(built, progress))
                for name in self.needs
            }
            yield run


def _requests(config: Config, member_answers: Mapping[str, Answers]) -> list[Arrays]:
    """Inputs that the steps are known to accept, and generated ones for steps that have no samples."""
    inputs = served_signature(config).inputs
    known: Arrays = {}
    for step in reversed(config.ensemble_scheduling.step):
        if answers := member_answers.get(step.model_name):
            case = max(answers.cases, key=lambda case: count_rows(case.inputs))
            known |= {name: case.inputs[own] for own, name in step.input_map.items() if own in case.inputs}
    known = {tensor.name: known[tensor.name] for tensor in inputs if tensor.name in known}
    batch = min(3, config.max_batch_size, *map(len, known.values())) if config.max_batch_size else 1
    sizes = next(likely_sizes(inputs, {"batch": batch}))
    generated = Sampler(inputs).generate(sizes)
    if not config.max_batch_size:
        return [generated | known]
    request = generated | rows(known, 0, batch)
    return [rows(request, 0, 1), request] if batch > 1 else [request]


def _random_outputs(config: Config, member_answers: Mapping[str, Answers]) -> tuple[str, ...]:
    tainted: set[str] = set()
    for step in config.ensemble_scheduling.step:
        answers = member_answers.get(step.model_name)
        fed_randomly = tainted.intersection(step.input_map.values())
        random = step.output_map if fed_randomly else answers.criteria.random_outputs if answers else ()
        tainted.update(name for own, name in step.output_map.items() if own in random)
    return tuple(entry.name for entry in config.output if entry.name in tainted)
