import json
from collections.abc import Sequence
from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.paths import is_file
from tritonpack.progress import Progress, silent
from tritonpack.repository.config import CONFIG
from tritonpack.server.backends import PLAN_OPTIONS_VARIABLE
from tritonpack.server.triton import ControlMode, LocalTriton
from tritonpack.store.status import require_as_published
from tritonpack.workflows.stores import Resolved, resolve_store


def serve(
    repository: str | Path,
    *,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    model_control_mode: ControlMode = "none",
    repository_poll_secs: int = 15,
    plugins: Sequence[str | Path] = (),
    version_compatible: bool = False,
    endpoint_url: str | None = None,
    project_dir: str | Path = ".",
    progress: Progress = silent,
) -> LocalTriton:
    """Start Triton on a folder, a store or a target's store. It runs until the result is closed."""
    found = resolve_store(repository, endpoint_url=endpoint_url, project_dir=project_dir)
    store = found.store
    if store.is_absent:
        if not found.target or model_control_mode == "none":
            raise _nothing_to_serve(found)
        store.write_placeholder()
    if is_file(Path(store.triton_address) / CONFIG):
        raise TritonpackError(
            "this is one model's folder", where=repository, fix="serve the folder that holds it"
        )
    require_as_published(store)
    plan_options = {
        "plugins": [str(Path(path).resolve()) for path in plugins],
        "version_compatible": version_compatible,
    }
    return LocalTriton(
        store.triton_address,
        environment=store.triton_environment() | {PLAN_OPTIONS_VARIABLE: json.dumps(plan_options)},
        host=host,
        http_port=http_port,
        grpc_port=grpc_port,
        control_mode=model_control_mode,
        poll_seconds=repository_poll_secs,
        progress=progress,
    )


def _nothing_to_serve(found: Resolved) -> TritonpackError:
    if found.target:
        mode = "poll" if found.target.roll == "poll" else "explicit"
        fix = f"pass  --model-control-mode {mode}  to start with no models, or publish some first"
    elif "://" in found.store.triton_address:
        fix = "publish to it first, or check the address"
    else:
        return TritonpackError(
            "there is no such folder", where=found.store, fix="run  tritonpack build  first"
        )
    return TritonpackError("this store is empty", where=found.store, fix=fix)
