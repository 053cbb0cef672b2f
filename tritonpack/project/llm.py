"""The keys of `[models.NAME.llm]`."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from tritonpack.project.values import Location, ProjectPath
from tritonpack.records import Settings

Count = Annotated[int, Field(ge=1, lt=2**31, strict=True)]
Quantization = Literal["full_prec", "fp8", "int8_sq", "int8_wo", "int4_wo", "int4_awq", "w4a8_awq"]


class Llm(Settings):
    """Paths are left out of dumps, so that they reach no manifest and no digest."""

    server_files: ProjectPath | None = Field(None, exclude=True)
    tokenizer: Location | None = Field(None, exclude=True)

    max_seq_len: Count | None = None
    max_batch_size: Count | None = None
    max_num_tokens: Count | None = None
    tensor_parallel_size: Count | None = None
    pipeline_parallel_size: Count | None = None
    kv_cache_fraction: float | None = Field(None, gt=0, lt=1)
    kv_cache_dtype: Literal["fp8", "int8"] | None = None
    streaming: bool = True
    options: dict[str, JsonValue] = Field({}, description="Further arguments of `LLM()`, for model.yaml")

    quantization: Quantization | None = None
    calibration_size: Count = 512
    quantize_script: ProjectPath | None = Field(None, exclude=True)

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        for_building = {"calibration_size", "quantize_script"} & self.model_fields_set
        if for_building and not self.quantization:
            raise ValueError(f"{', '.join(sorted(for_building))}: only with `quantization`")
        return self
