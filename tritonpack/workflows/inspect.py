from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from tritonpack.engine.child import describe_plan
from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import digest_file, read_bytes
from tritonpack.model.language_model import LLM_CONFIG, LanguageModel, Limits, read_language_model
from tritonpack.model.llm_fit import Footprint, estimate_footprint, parse_gpu_memory
from tritonpack.model.signature import Signature
from tritonpack.paths import is_file
from tritonpack.progress import Progress, silent
from tritonpack.records import Record
from tritonpack.repository.config import CONFIG
from tritonpack.repository.digests import sha256
from tritonpack.repository.layout import ModelFolder, model_folders
from tritonpack.repository.llm.layouts import WeightsElsewhereError, read_served
from tritonpack.repository.manifest import MANIFEST, Manifest
from tritonpack.repository.served import served_signature
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.hub import HUB_MODEL
from tritonpack.workflows.build.llm_sources import LlmSource

_Sizing = Callable[[LanguageModel, Limits], Footprint]


class Description(Record):
    name: str
    kind: Literal["onnx", "plan", "model folder", "language model", "engine"]
    signature: Signature | None = None
    """Of a model folder, as its clients see it."""
    batches: bool | None = None
    """None where that cannot be told here."""
    batching: str
    max_batch_size: int | None = None
    versions: tuple[int, ...] = ()
    plans: dict[str, EngineFacts] = {}
    provenance: dict[str, str] = {}
    manifest: Manifest | None = None
    llm: Footprint | None = None


class Inspection(Record):
    models: tuple[Description, ...]


def inspect(
    path: str | Path,
    *,
    gpu_memory: int | str | None = None,
    max_seq_len: int | None = None,
    progress: Progress = silent,
) -> Inspection:
    """Describe an ONNX file, a plan, a language model, a model folder or a repository.

    An ONNX file is run, to prove batching. `gpu_memory` and `max_seq_len` ask how a language model would fit.
    """
    if max_seq_len is not None and max_seq_len < 1:
        raise UsageError(f"a sequence cannot have {max_seq_len} tokens", fix="give 1 or more")
    sizing = partial(_footprint, gpu_memory=parse_gpu_memory(gpu_memory), length=max_seq_len)
    on_hub = HUB_MODEL.fullmatch(str(path))
    local = LlmSource.open(str(path)).folder if on_hub else sources.fetch(str(path), progress)
    local = local.parent if local.name == LLM_CONFIG else local
    if is_file(local / LLM_CONFIG) and not is_file(local / CONFIG):
        name = on_hub["repo"] if on_hub else local.resolve().name
        return Inspection(models=(_language_model(name, local, sizing),))
    if is_file(local):
        if gpu_memory or max_seq_len:
            raise UsageError(
                "--gpu-memory and --max-seq-len are for language models", where=local, fix="leave them out"
            )
        return Inspection(
            models=(_plan(local) if read_plan_header(local).builder else _onnx(str(path), local, progress),)
        )
    one = ModelFolder(local.resolve())
    folders = [one] if is_file(local / CONFIG) or one.versions else model_folders(local)
    if not folders:
        raise TritonpackError(
            "there is no model in this folder", where=local, fix="name a model or a repository"
        )
    return Inspection(models=tuple(_folder(folder, sizing) for folder in folders))


def _footprint(model: LanguageModel, limits: Limits, gpu_memory: int | None, length: int | None) -> Footprint:
    """With another length, as if it were built again for that length."""
    if length and length != limits.max_seq_len:
        limits = limits.model_copy(update={"max_seq_len": length, "max_num_tokens": length})
    return estimate_footprint(model, limits, gpu_memory)


def _language_model(name: str, folder: Path, sizing: _Sizing) -> Description:
    model = read_language_model(folder)
    return Description(
        name=name,
        kind="engine" if model.engine else "language model",
        batching="in flight",
        provenance={"built by": f"TensorRT-LLM {model.engine.version}"} if model.engine else {},
        llm=sizing(model, model.limits()),
    )


def _onnx(location: str, path: Path, progress: Progress) -> Description:
    from tritonpack.model.batching import PROVED
    from tritonpack.model.study import Study

    model = sources.fetch_onnx(location, path, progress)
    header = model.skeleton
    provenance = {
        "producer": f"{header.producer_name} {header.producer_version}".strip() or "unknown",
        "IR version": str(header.ir_version),
        "opsets": ", ".join(f"{one.domain or 'ai.onnx'} {one.version}" for one in header.opset_import),
        "sha256": sha256(path),
        **({"external weights": ", ".join(model.external_files[:5])} if model.external_files else {}),
    }
    signature, batches = model.signature, None
    try:
        study = Study(model)
        signature, provenance["precision"] = study.signature, study.precision
        obstacle = study.batching_obstacle(asked=False)
        batches, batching = not obstacle, f"off: {obstacle.reason}" if obstacle else PROVED
    except TritonpackError as error:
        batching = f"unknown: {error.problem}"
    return Description(
        name=path.stem,
        kind="onnx",
        signature=signature,
        batches=batches,
        batching=batching,
        provenance=provenance,
    )


def _plan(path: Path) -> Description:
    beside, header = path.with_name(MANIFEST), read_plan_header(path)
    manifest = Manifest.parse(read_bytes(beside), beside) if is_file(beside) else None
    if manifest and path.name in manifest.plans and manifest.files[path.name].blake3 == digest_file(path):
        return _described(path.stem, "plan", manifest, manifest.signature)
    if facts := None if header.offset else describe_plan(path):
        batching = "unknown until  tritonpack build  tries it"
        return Description(
            name=path.stem,
            kind="plan",
            signature=facts.signature,
            batching=batching,
            plans={path.name: facts},
        )
    provenance = {"builder": str(header.builder)}
    batching = "unknown: reading a plan takes its manifest, or a GPU and the TensorRT that built it"
    if header.offset:
        provenance["format"] = (
            "an Ultralytics export, which Triton cannot load;  tritonpack build  takes the plan out"
        )
    return Description(name=path.stem, kind="plan", batching=batching, provenance=provenance)


def _folder(model: ModelFolder, sizing: _Sizing) -> Description:
    config, versions = model.config, model.served_versions
    manifest = model.manifest(versions[-1]) if versions else None
    signature = served_signature(config) if config.input or config.output else None
    described = _described(model.name, "model folder", manifest, signature)
    provenance = {"backend": config.backend or config.platform or "left to Triton", **described.provenance}
    if steps := config.ensemble_scheduling.step:
        provenance["steps"] = ", ".join(step.model_name for step in steps)
    facts = {"batches": config.max_batch_size > 0, "max_batch_size": config.max_batch_size}
    with suppress(WeightsElsewhereError):
        if served := read_served(model, versions[-1]) if versions else None:
            facts["llm"] = sizing(*served)
    return described.model_copy(update={**facts, "versions": tuple(versions), "provenance": provenance})


def _described(
    name: str, kind: Literal["plan", "model folder"], manifest: Manifest | None, signature: Signature | None
) -> Description:
    if not manifest:
        return Description(name=name, kind=kind, signature=signature, batching="as its config says")
    provenance = {"built by": f"tritonpack {manifest.tritonpack}"}
    if manifest.source:
        provenance |= {"source": manifest.source.name, "sha256": manifest.source.sha256}
    if manifest.precision:
        provenance["precision"] = manifest.precision
    return Description(
        name=name,
        kind=kind,
        signature=signature,
        batches=not manifest.batching.startswith("off"),
        batching=manifest.batching,
        plans=manifest.plans,
        provenance=provenance | {"parity": f"{manifest.parity.outcome}: {manifest.parity.detail}"},
        manifest=manifest,
    )
