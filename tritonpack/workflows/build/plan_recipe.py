"""A plan that was built elsewhere."""

import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from tritonpack.engine.batch_sizes import gapless_limit
from tritonpack.engine.child import TensorRT, can_load
from tritonpack.engine.inputs import generate_inputs
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.model import batching
from tritonpack.model.answers import Case
from tritonpack.model.compare import output_scales
from tritonpack.model.sample_files import read_samples, split_batches
from tritonpack.model.tolerance import DEFAULT_SHARE, Criteria
from tritonpack.progress import Event, Progress
from tritonpack.project.models import ONNX_KEYS, Model
from tritonpack.repository.config import schema
from tritonpack.repository.digests import remembered_digest, sha256
from tritonpack.repository.manifest import ANSWERS, BUILD_LOG, Parity, Source
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build.compiled import PLAN, Compiled, answers_to_keep, draft_compiled
from tritonpack.workflows.build.parity import compare_engine, parity_from
from tritonpack.workflows.build.recipe import Built, Recipe, Run, digest_of

_SHARE = DEFAULT_SHARE["fp16"]
"""A plan does not say what precision it computes in."""


class PlanRecipe(Recipe):
    def __init__(self, name: str, settings: Model, project: str | None, path: Path) -> None:
        super().__init__(name, settings, project)
        self._path, self._header = path, read_plan_header(path)
        self._builder = self._header.builder or "tensorrt"
        self._loadable = can_load(self._builder)
        if settings.backend == "onnxruntime" or ONNX_KEYS & settings.model_fields_set - {
            "plugins",
            "version_compatible",
            "gpus",
        }:
            problem = (
                f"models.{name}: a ready plan keeps the backend, precision and ranges that it was built with"
            )
            raise UsageError(problem, where=path, fix="leave them out, or give the ONNX file as the source")
        if not (self._loadable or settings.max_batch_size or {"input", "output"} <= settings.triton.keys()):
            what = "an Ultralytics export, a plan behind a JSON header" if self._header.offset else "a plan"
            raise TritonpackError(
                f"this is {what}, and reading its tensors takes a GPU and the TensorRT that built it",
                where=path,
                fix="build on such a machine; or set max_batch_size, and Triton reads the tensors as it loads; "
                "or list them in triton.input and triton.output",
            )

    @cached_property
    def _key(self) -> str:
        keys = self.settings.model_dump(
            mode="json", include={"max_batch_size", "tolerance"}, exclude_defaults=True
        )
        return digest_of(remembered_digest(self._path), keys, self.sample_digests, self._loadable)

    def fingerprint(self) -> object:
        return self._key

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        if self._header.offset:
            progress(Event("this is an Ultralytics export: taking the plan out from behind its JSON header"))
        compiled, folder = self.workshop.cache.compile_once(self._key, self._compile, progress)
        if compiled.plans:
            return draft_compiled(self, compiled, folder, {PLAN: folder / PLAN}, built)
        bare = schema.ModelConfig(
            name=self.name, platform="tensorrt_plan", max_batch_size=compiled.max_batch_size
        )
        config, labels = self.customise(bare)
        manifest = self.manifest(
            built,
            kind=self._builder,
            source=compiled.source,
            batching=compiled.batching,
            parity=compiled.parity,
        )
        return Draft(config, manifest, {PLAN: folder / PLAN}, labels)

    def reference(self, built: Mapping[str, Built], progress: Progress) -> AbstractContextManager[Run]:
        raise TritonpackError(f'"{self.name}" is a ready plan, with no source to run')

    def _compile(self, folder: Path) -> Compiled:
        with self._path.open("rb") as source, (folder / PLAN).open("wb") as plan:
            source.seek(self._header.offset)
            shutil.copyfileobj(source, plan)
        origin = Source(name=self._path.name, sha256=sha256(self._path))
        if not self._loadable:
            parity = Parity(outcome="not run", detail="the engine was not run: this machine cannot load it")
            limit = self.settings.max_batch_size or 0
            return Compiled(
                source=origin,
                signature=None,
                max_batch_size=limit,
                batching="as asked, not proved",
                parity=parity,
            )
        with TensorRT(self._builder, self.settings.plugins) as tensorrt:
            tensorrt.load(folder / PLAN, allow_host_code=self.settings.version_compatible)
            limit, why = self._prove_batching(tensorrt)
            parity = self._record_answers(tensorrt, limit, folder)
            facts = tensorrt.facts()
            (folder / BUILD_LOG).write_text(tensorrt.log, "utf-8")
        return Compiled(
            source=origin,
            signature=facts.signature,
            max_batch_size=limit,
            batching=why,
            plans={PLAN: facts},
            parity=parity,
        )

    def _prove_batching(self, tensorrt: TensorRT) -> tuple[int, str]:
        facts, asked = tensorrt.facts(), self.settings.max_batch_size
        obstacle = batching.Obstacle(reason="max_batch_size is 0") if asked == 0 else None
        obstacle = obstacle or batching.obstacle_in_signature(facts.signature, asked=True)
        limit = 0 if obstacle else gapless_limit(facts)
        if not obstacle and limit < (asked or 1):
            fix = "build the plan again with a profile for every batch size from 1"
            obstacle = batching.Obstacle(
                reason=f"the plan's profiles cover batches of 1 to {limit} only", fix=fix
            )
        if not obstacle:
            pool = generate_inputs(facts, min(limit, max(batching.TRIAL_SIZES)))
            obstacle = batching.obstacle_in_behaviour(tensorrt.run, [pool], _SHARE)
        if obstacle and asked:
            problem = f"models.{self.name}: batches of {asked} were asked for, but {obstacle.reason}"
            raise TritonpackError(problem, fix=obstacle.fix)
        return (0, f"off: {obstacle.reason}") if obstacle else (asked or limit, batching.PROVED)

    def _record_answers(self, tensorrt: TensorRT, limit: int, folder: Path) -> Parity:
        """With no expected outputs, the plan's own answers at least show that a server runs this plan."""
        facts, settings = tensorrt.facts(), self.settings
        if settings.samples:
            given = split_batches(read_samples(settings.samples, facts.signature, settings.expected), limit)
        else:
            given = [Case(generate_inputs(facts, 1 if limit else None), {})]
        cases = [case if case.outputs else Case(case.inputs, tensorrt.run(case.inputs)) for case in given]
        scales = output_scales(case.outputs for case in cases)
        criteria = Criteria(tolerance=settings.tolerance, share=_SHARE, scales=scales, rounds=True)
        (folder / ANSWERS).write_bytes(answers_to_keep(cases, limit, criteria).dump())
        if given[0].outputs:
            return parity_from(
                compare_engine(tensorrt, cases, criteria), "passed", "on the GPU, for the samples given"
            )
        return Parity(
            outcome="not run", detail="there is no source to compare with; the answers are the plan's own"
        )
