from pathlib import Path

from tritonpack.progress import Progress, silent
from tritonpack.server.triton import ControlMode, LocalTriton


def serve(
    repository: str | Path,
    *,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    model_control_mode: ControlMode = "none",
    repository_poll_secs: int = 15,
    endpoint_url: str | None = None,
    project_dir: str | Path = ".",
    progress: Progress = silent,
) -> LocalTriton:
    """Start Triton on a folder, a store or a target's store. It runs until the result is closed."""
    return LocalTriton(
        repository,
        host=host,
        http_port=http_port,
        grpc_port=grpc_port,
        control_mode=model_control_mode,
        poll_seconds=repository_poll_secs,
        progress=progress,
    )
