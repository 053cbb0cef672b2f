import gc
from pathlib import Path
from typing import Annotated

from typer import Argument

import tritonpack
from tritonpack.cli import store_options as flags
from tritonpack.cli.options import AsJson, DryRun, EndpointUrl, Models, ProjectDir
from tritonpack.cli.output import showing_progress
from tritonpack.cli.publication import print_publication
from tritonpack.store import LOCK_TIMEOUT


def publish(
    repository: Annotated[Path, Argument(metavar="REPO", help="Any Triton repository.")],
    store: flags.StoreArgument,
    models: Models = None,
    bump: flags.Bump = False,
    replace: flags.Replace = False,
    prune: flags.Prune = False,
    project: flags.ProjectName = None,
    triton: flags.TritonRelease = None,
    tensorrt: flags.TensorRt = None,
    gpus: flags.Gpus = None,
    lock_timeout: flags.LockTimeout = LOCK_TIMEOUT,
    endpoint_url: EndpointUrl = None,
    state: flags.State = None,
    ca_cert: flags.CaCert = None,
    project_dir: ProjectDir = Path(),
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Check a repository and commit what has changed to a store."""
    # Imports make most objects here, and none is garbage: looking would take a fifth of an unchanged run.
    gc.set_threshold(500_000)
    with showing_progress() as progress:
        result = tritonpack.publish(
            repository,
            store,
            models=models or (),
            project=project,
            bump=bump,
            replace=replace,
            prune=prune,
            triton=triton,
            tensorrt=tensorrt,
            gpus=gpus or (),
            dry_run=dry_run,
            lock_timeout=lock_timeout,
            progress=progress,
            **flags.access(endpoint_url, state, ca_cert, project_dir),
        )
    gc.freeze()
    print_publication(result, as_json)
