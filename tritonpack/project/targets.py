"""The keys of `[targets.NAME]`."""

from typing import Literal, Self

from pydantic import ByteSize, Field, model_validator

from tritonpack.project.values import Location, ProjectPath, Texts
from tritonpack.records import Settings


class Tir(Settings):
    endpoint_id: int


class ClusterAccess(Settings):
    namespace: str | None = None
    context: str | None = None
    kubeconfig: ProjectPath | None = None


class Kubernetes(ClusterAccess):
    deployment: str


class Target(Settings):
    store: Location
    endpoint_url: str | None = None
    state: Location | None = None
    store_ca_cert: ProjectPath | None = None

    http: Texts = ()
    grpc: Texts = ()
    token_env: str | None = None
    token_file: ProjectPath | None = None
    headers: dict[str, str] = {}
    header_env: dict[str, str] = {}
    ca_cert: ProjectPath | None = None
    client_cert: ProjectPath | None = None
    client_key: ProjectPath | None = None

    roll: Literal["load", "poll", "tir", "kubernetes", "command"] | None = None
    timeout: float = Field(900, gt=0, allow_inf_nan=False)
    tir: Tir | None = None
    kubernetes: Kubernetes | None = None
    command: tuple[str, ...] | None = Field(None, min_length=1)

    triton: str | None = Field(None, pattern=r"^\d\d\.\d\d$")
    tensorrt: str | None = Field(None, pattern=r"^(rtx|\d+(\.\d+){0,3})$")
    gpus: Texts = ()
    gpu_memory: ByteSize | None = None

    @model_validator(mode="after")
    def _roll_has_its_settings(self) -> Self:
        examples = {
            "tir": "tir.endpoint_id = 1234",
            "kubernetes": 'kubernetes.deployment = "triton"',
            "command": 'command = ["systemctl", "restart", "triton"]',
        }
        if self.roll in examples and getattr(self, self.roll) is None:
            raise ValueError(f'roll = "{self.roll}" needs a line such as  {examples[self.roll]}')
        return self
