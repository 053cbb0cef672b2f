"""One model with a plan for each kind of GPU."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tritonpack.engine.cuda import find_gpu
from tritonpack.errors import TritonpackError
from tritonpack.model.tolerance import DEFAULT_SHARE
from tritonpack.progress import Progress
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build.compiled import PLAN, Compiled, draft_compiled
from tritonpack.workflows.build.recipe import Built

if TYPE_CHECKING:
    from tritonpack.workflows.build.onnx_recipe import OnnxRecipe


def plan_name(capability: str) -> str:
    return f"model-sm{capability.replace('.', '')}.plan"


def draft_fleet(recipe: "OnnxRecipe", built: Mapping[str, Built], progress: Progress) -> Draft:
    entries = _gather(recipe, progress)
    plans = {plan_name(capability): compiled.plans[PLAN] for capability, (compiled, _) in entries.items()}
    if (
        len(
            {
                (plan.tensorrt_version, tuple(one.dtype for one in plan.signature.tensors))
                for plan in plans.values()
            }
        )
        > 1
    ):
        problem = f"models.{recipe.name}: its plans differ in their TensorRT version or tensor types"
        raise TritonpackError(problem, fix="pin `fleet.image` to one digest, and build again")
    # Every replica is held to one set of answers, so they are those of the least exact plan.
    shares: Mapping[str | None, float] = {str(name): share for name, share in DEFAULT_SHARE.items()}
    compiled, folder = max(
        entries.values(), key=lambda entry: (shares[entry[0].precision], entry[0].parity.outcome != "passed")
    )
    files = {plan_name(capability): path / PLAN for capability, (_, path) in entries.items()}
    draft = draft_compiled(recipe, compiled.model_copy(update={"plans": plans}), folder, files, built)
    draft.config.cc_model_filenames.update({capability: plan_name(capability) for capability in entries})
    return draft


def _gather(recipe: "OnnxRecipe", progress: Progress) -> dict[str, tuple[Compiled, Path]]:
    workshop = recipe.workshop

    def find(capability: str) -> tuple[Compiled, Path] | None:
        entry = workshop.cache.find(recipe.key(capability), progress)
        return entry and (recipe.adopt(entry[0], progress), entry[1])

    found = {capability: find(capability) for capability in recipe.gpus}
    missing = [capability for capability, entry in found.items() if not entry]
    if missing and workshop.on:
        from tritonpack.workflows.build.jobs import build_elsewhere

        build_elsewhere(recipe, missing, progress)
        found |= {capability: find(capability) for capability in missing}
    elif missing:
        found |= {
            capability: recipe.compile(progress, capability)
            for capability in missing
            if _builds_here(recipe, capability)
        }
    if lacking := [capability for capability, entry in found.items() if not entry]:
        ways = "run  tritonpack build --on kubernetes" + (
            "" if workshop.image else ",  or build on such a GPU with the same `cache`"
        )
        fix = "check that the jobs can write to the cache" if workshop.on else ways
        raise TritonpackError(
            f"models.{recipe.name}: there is no plan for compute capability {', '.join(lacking)}", fix=fix
        )
    return {capability: entry for capability, entry in found.items() if entry}


def _builds_here(recipe: "OnnxRecipe", capability: str) -> bool:
    """A plan that goes by an image's name must come from that image."""
    gpu, workshop = find_gpu(), recipe.workshop
    has_the_gpu = recipe.builder == "tensorrt-rtx" or bool(gpu and gpu.compute_capability == capability)
    return has_the_gpu and (workshop.inside_image or not workshop.image)
