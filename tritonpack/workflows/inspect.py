from pathlib import Path
from typing import Literal

from tritonpack.engine.child import describe_plan
from tritonpack.engine.facts import EngineFacts
from tritonpack.engine.plan_file import read_plan_header
from tritonpack.errors import TritonpackError
from tritonpack.files import digest_file
from tritonpack.model.signature import Signature
from tritonpack.progress import Progress, silent
from tritonpack.records import Record
from tritonpack.repository.config import CONFIG
from tritonpack.repository.layout import ModelFolder, model_folders
from tritonpack.repository.manifest import MANIFEST, Manifest
from tritonpack.repository.served import served_signature
from tritonpack.workflows.build import sources


class Description(Record):
    name: str
    kind: Literal["onnx", "plan", "model folder"]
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


class Inspection(Record):
    models: tuple[Description, ...]


def inspect(path: str | Path, *, progress: Progress = silent) -> Inspection:
    """Describe an ONNX file, a plan, a model folder or a repository. An ONNX file is run, to prove batching."""
    local = sources.fetch(str(path), progress)
    if local.is_file():
        return Inspection(
            models=(_plan(local) if read_plan_header(local).builder else _onnx(str(path), local, progress),)
        )
    one = ModelFolder(local.resolve())
    folders = [one] if (local / CONFIG).is_file() or one.versions else model_folders(local)
    if not folders:
        raise TritonpackError(
            "there is no model in this folder", where=local, fix="name a model or a repository"
        )
    return Inspection(models=tuple(map(_folder, folders)))


def _onnx(location: str, path: Path, progress: Progress) -> Description:
    from tritonpack.model.batching import PROVED
    from tritonpack.model.study import Study

    model = sources.fetch_onnx(location, path, progress)
    header = model.skeleton
    provenance = {
        "producer": f"{header.producer_name} {header.producer_version}".strip() or "unknown",
        "IR version": str(header.ir_version),
        "opsets": ", ".join(f"{one.domain or 'ai.onnx'} {one.version}" for one in header.opset_import),
        "sha256": sources.sha256(path),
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
    manifest = Manifest.parse(beside.read_bytes(), beside) if beside.is_file() else None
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


def _folder(model: ModelFolder) -> Description:
    config, versions = model.config, model.served_versions
    manifest = model.manifest(versions[-1]) if versions else None
    signature = served_signature(config) if config.input or config.output else None
    described = _described(model.name, "model folder", manifest, signature)
    provenance = {"backend": config.backend or config.platform or "left to Triton", **described.provenance}
    if steps := config.ensemble_scheduling.step:
        provenance["steps"] = ", ".join(step.model_name for step in steps)
    facts = {"batches": config.max_batch_size > 0, "max_batch_size": config.max_batch_size}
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
