"""The keys of `[models.NAME]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, model_validator

from tritonpack.engine.facts import HardwareCompatibility
from tritonpack.model.signature import DimRange, Image, ShapeRange
from tritonpack.model.tolerance import Precision, Tolerance
from tritonpack.project.llm import Llm
from tritonpack.project.values import Capabilities, Location, ProjectPath, Text, Texts
from tritonpack.records import Settings

Backend = Literal["tensorrt", "tensorrt-rtx", "onnxruntime", "tensorrt-llm"]
MAX_BATCH_SIZE = 2**16
ENGINE_KEYS = {
    *("plugins", "split_profiles", "cuda_graphs", "workspace", "optimization_level"),
    *("hardware_compatibility", "version_compatible", "gpus"),
}
"""They steer TensorRT, so a model for onnxruntime may hold them but has no use for them."""
ONNX_KEYS = {"precision", "dims", "shape_values", "fp16_inputs", "uint8_images", *ENGINE_KEYS}


class Step(Settings):
    """One model in an ensemble. A tensor that is not mapped keeps its own name."""

    model: Text
    inputs: dict[str, str] = Field({}, description="The model's input -> the ensemble tensor that feeds it")
    outputs: dict[str, str] = Field({}, description="The model's output -> its name in the ensemble")


def _step(value: object) -> object:
    return {"model": value} if isinstance(value, str) else value


def _dim_range(value: object) -> object:
    return {"min": value, "opt": value, "max": value} if isinstance(value, int) else value


class Model(Settings):
    source: Location | None = None
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    backend: Backend = "tensorrt"
    precision: Precision | Literal["auto"] | None = None
    max_batch_size: int | None = Field(None, ge=0, le=MAX_BATCH_SIZE, strict=True)
    dims: dict[str, Annotated[DimRange, BeforeValidator(_dim_range)]] = {}
    shape_values: dict[str, ShapeRange] = {}
    plugins: tuple[ProjectPath, ...] = ()
    samples: ProjectPath | None = None
    expected: ProjectPath | None = None
    tolerance: Tolerance = Tolerance()
    labels: dict[str, ProjectPath] = Field({}, description="A label file for each output named")
    version: int | None = Field(None, ge=1, lt=2**63, strict=True)
    triton: dict[str, Any] = {}
    llm: Llm | None = None

    fp16_inputs: bool = False
    uint8_images: dict[str, Image] = {}
    split_profiles: bool = True
    cuda_graphs: bool = True
    workspace: ByteSize | None = None
    optimization_level: int | None = Field(None, ge=0, le=5, strict=True)
    hardware_compatibility: HardwareCompatibility = "none"
    version_compatible: bool = False
    gpus: Capabilities = ()

    steps: tuple[Annotated[Step, BeforeValidator(_step)], ...] = ()
    outputs: Texts = ()
    tokenizer: Location | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.source) == bool(self.steps):
            raise ValueError("a model needs either `source`, or `steps` if it is an ensemble")
        foreign = {"sha256", "backend", *ONNX_KEYS} if self.steps else {"outputs", "tokenizer"}
        if misplaced := sorted(foreign & self.model_fields_set):
            needed = "source" if self.steps else "steps"
            raise ValueError(f"{', '.join(misplaced)}: only for a model with `{needed}`")
        if self.llm and self.backend != "tensorrt-llm":
            raise ValueError('`llm` is for backend = "tensorrt-llm"')
        if self.expected and not self.samples:
            raise ValueError("`expected` holds the outputs for `samples`, which is not set")
        return self
