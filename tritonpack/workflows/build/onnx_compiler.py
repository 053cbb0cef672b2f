"""The slow part of building an ONNX model: study it, and make and test its engine."""

from pathlib import Path
from typing import TYPE_CHECKING

from tritonpack.errors import TritonpackError
from tritonpack.model.batching import PROVED
from tritonpack.model.servable import custom_operators
from tritonpack.model.study import Study
from tritonpack.progress import Event, Progress
from tritonpack.repository.manifest import ANSWERS, BUILD_LOG, Parity
from tritonpack.workflows.build.compiled import PLAN, Compiled, answers_to_keep
from tritonpack.workflows.build.engines import make_engine
from tritonpack.workflows.build.ranges import decide_sizing, obstacle_in_settings
from tritonpack.workflows.build.references import check_box_outputs, gather_references

if TYPE_CHECKING:
    from tritonpack.workflows.build.onnx_recipe import OnnxRecipe


def compile_onnx(recipe: "OnnxRecipe", folder: Path, progress: Progress) -> Compiled:
    name, settings = recipe.name, recipe.settings
    progress(Event("running the source on onnxruntime"))
    study = Study(recipe.model, settings.dims, settings.shape_values, settings.samples, settings.expected)
    _refuse_unknown_operators(recipe, study)
    check_box_outputs(name, settings.tolerance, study.signature)
    obstacle = obstacle_in_settings(settings, study.signature)
    obstacle = obstacle or study.batching_obstacle(asked=bool(settings.max_batch_size))
    proof = PROVED if study.session else "as asked, not proved"
    sizing = decide_sizing(name, settings, study.signature, obstacle, proof)
    references = gather_references(study, sizing)
    criteria = references.criteria(settings.tolerance, study.precision)

    compiled = Compiled(
        source=recipe.source(),
        signature=study.signature,
        precision=study.precision,
        max_batch_size=sizing.max_batch_size,
        batching=sizing.batching,
        parity=Parity(outcome="not needed", detail="the source itself is served"),
        accepts_zeros=references.accepts_zeros(),
        warnings=tuple(
            f'output "{output}" is random, so it is checked by type and shape only'
            for output in study.random_outputs
        ),
    )
    log = f"signature: {', '.join(map(str, study.signature.tensors))}\nbatching {sizing.batching}\n"
    if recipe.builder:
        engine = make_engine(recipe.builder, settings, references, criteria, folder / PLAN, progress)
        changes = {
            "signature": engine.facts.signature,
            "plans": {PLAN: engine.facts},
            "parity": engine.parity,
        }
        compiled = compiled.model_copy(update=changes)
        log += engine.log
    (folder / BUILD_LOG).write_text(
        f"{log}parity {compiled.parity.outcome}: {compiled.parity.detail}\n", "utf-8"
    )
    (folder / ANSWERS).write_bytes(answers_to_keep(references.cases, sizing.max_batch_size, criteria).dump())
    return compiled


def _refuse_unknown_operators(recipe: "OnnxRecipe", study: Study) -> None:
    if not study.load_error or any(case.outputs for case in study.given):
        return
    if operators := custom_operators(recipe.model):
        setting = (
            'plugins = ["libname.so"]' if recipe.builder else "triton.model_operations.op_library_filename"
        )
        fix = f"name the library that implements it with  {setting},  and give `samples` with their `expected` outputs"
        raise TritonpackError(
            f"this model uses the custom operator {', '.join(operators)}", where=recipe.model.path, fix=fix
        )
