"""The slow part of a build, once done: its record, and the model folder that follows from it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tritonpack.engine.facts import EngineFacts
from tritonpack.errors import UsageError
from tritonpack.model.answers import Answers, Case
from tritonpack.model.sample_files import split_batches
from tritonpack.model.signature import Signature
from tritonpack.model.tolerance import Criteria
from tritonpack.records import Stored
from tritonpack.repository.config import Config
from tritonpack.repository.generate import add_engine_instances, add_warmup, generate_config
from tritonpack.repository.manifest import ANSWERS, BUILD_LOG, Parity, Source
from tritonpack.repository.served import as_served
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build.recipe import Built, Recipe

PLAN = "model.plan"
_KEPT_CASES, _KEPT_ROWS, _KEPT_BYTES = 4, 4, 2**23


class Compiled(Stored):
    source: Source
    signature: Signature | None
    """None for a ready plan that this machine cannot load."""
    precision: str | None = None
    max_batch_size: int
    batching: str
    plans: dict[str, EngineFacts] = {}
    parity: Parity
    accepts_zeros: bool = False
    warnings: tuple[str, ...] = ()


def answers_to_keep(cases: Sequence[Case], max_batch_size: int, criteria: Criteria) -> Answers:
    """Few and small, since they travel with every release and every smoke test replays them."""
    kept: list[Case] = []
    for case in split_batches(list(cases), min(max_batch_size, _KEPT_ROWS))[:_KEPT_CASES]:
        if not kept or sum(one.size for one in (*kept, case)) <= _KEPT_BYTES:
            kept.append(case)
    return Answers(kept, criteria)


def draft_compiled(
    recipe: Recipe,
    compiled: Compiled,
    folder: Path,
    model_files: Mapping[str, Path],
    built: Mapping[str, Built],
) -> Draft:
    """`folder` holds the answers, in the model's own shapes, and the log."""
    assert compiled.signature
    plans = list(compiled.plans.values())
    platform = "tensorrt_plan" if plans else "onnxruntime_onnx"
    config = generate_config(recipe.name, platform, compiled.signature, compiled.max_batch_size)
    if plans:
        add_engine_instances(config, plans)
    else:
        config.instance_group.add(count=1)  # on each GPU, or on the CPU where there is none
    config, shared_files = recipe.customise(config)

    answers = Answers.parse((folder / ANSWERS).read_bytes(), folder / ANSWERS)
    try:
        cases = split_batches([as_served(case, config) for case in answers.cases], config.max_batch_size)
    except UsageError as error:
        raise UsageError(f"models.{recipe.name}.triton: {error.problem}", fix=error.fix) from error
    if config.HasField("sequence_batching"):
        cases = [Case(case.inputs, {}) for case in split_batches(cases, min(1, config.max_batch_size))]
    elif "model_warmup" not in recipe.settings.triton:
        shared_files |= _warm_up(config, cases[0], compiled)
    manifest = recipe.manifest(
        built,
        kind=plans[0].builder if plans else "onnxruntime",
        **{
            name: getattr(compiled, name)
            for name in ("source", "signature", "precision", "batching", "plans", "parity")
        },
    )
    records: dict[str, Path | bytes] = {
        ANSWERS: Answers(cases, answers.criteria).dump(),
        BUILD_LOG: folder / BUILD_LOG,
    }
    return Draft(config, manifest, {**model_files, **records}, shared_files)


def _warm_up(config: Config, case: Case, compiled: Compiled) -> dict[str, bytes]:
    sizes = {1, config.max_batch_size or 1} if compiled.plans else {1}
    files: dict[str, bytes] = {}
    for size in sorted(sizes, reverse=True):
        files |= add_warmup(
            config, f"batch_{size}", case.inputs, zeros=compiled.accepts_zeros, batch_size=size
        )
    return files
