"""Build an ONNX model's engine and, on a GPU, hold it to the reference answers."""

import tempfile
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import onnx

from tritonpack.engine.child import TensorRT
from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.facts import Builder, EngineFacts
from tritonpack.engine.library import require_version
from tritonpack.engine.profiles import make_profile
from tritonpack.engine.request import PlanRequest
from tritonpack.errors import TritonpackError
from tritonpack.files import cache_dir
from tritonpack.model.scalars import lift_scalars
from tritonpack.model.tolerance import Criteria
from tritonpack.progress import Event, Progress
from tritonpack.project.models import Model
from tritonpack.repository.manifest import Parity
from tritonpack.workflows.build.parity import require_parity
from tritonpack.workflows.build.references import References

NOT_RUN = Parity(
    outcome="not run",
    detail="the engine was not run: there is no GPU, so its bindings come from the parsed network",
)


@dataclass(frozen=True)
class MadeEngine:
    facts: EngineFacts
    parity: Parity
    log: str


def make_engine(
    builder: Builder,
    settings: Model,
    references: References,
    criteria: Criteria,
    plan: Path,
    progress: Progress,
) -> MadeEngine:
    study = references.study
    profiles = (make_profile(study.signature, references.sizing.ranges, settings.shape_values),)
    with TensorRT(builder, settings.plugins, progress) as tensorrt, tempfile.TemporaryDirectory() as scratch:
        graph = study.model.path
        if any(tensor.shape == () for tensor in study.signature.tensors):
            model, graph = (
                onnx.load(graph, "protobuf", load_external_data=False),
                Path(scratch) / "model.onnx",
            )
            lift_scalars(model, study.signature)
            graph.write_bytes(model.SerializeToString())
        beside = None if graph == study.model.path else study.model.path
        try:
            network = tensorrt.build(PlanRequest(graph, plan, profiles, tuple(settings.shape_values), beside))
            if not find_gpu():
                version = require_version(builder)
                facts = EngineFacts(
                    builder=builder,
                    tensorrt_version=version,
                    gpu=None,
                    bindings_from="network",
                    signature=network,
                    profiles=profiles,
                )
                return MadeEngine(facts, NOT_RUN, tensorrt.log)
            progress(Event("comparing the engine with the source"))
            tensorrt.load(plan)
            parity = require_parity(tensorrt, chain(references.cases, references.at_corners()), criteria)
            return MadeEngine(tensorrt.facts(), parity, tensorrt.log)
        except TritonpackError as error:
            log = cache_dir("logs") / f"{plan.parent.name[:16]}.log"
            log.write_text(tensorrt.log, "utf-8")
            for single in error.each():
                single.where = single.where or f"{study.model.path} (TensorRT's log is {log})"
            raise
