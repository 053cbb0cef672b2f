import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import tritonpack
from tritonpack.cli.completion import target_names
from tritonpack.cli.options import AsJson, EndpointUrl, Plugins, ProjectDir, VersionCompatible
from tritonpack.cli.output import hint, say
from tritonpack.errors import UsageError


def serve(
    repository: Annotated[
        str | None,
        Argument(
            metavar="REPO|STORE", help="A folder, a store or a target's name.", autocompletion=target_names
        ),
    ] = None,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. Triton has no authentication.")
    ] = "127.0.0.1",
    http_port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="0 takes any free port.")] = 8000,
    grpc_port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="0 takes any free port.")] = 8001,
    model_control_mode: Annotated[
        Literal["none", "poll", "explicit"], Option(help="How the server learns of new releases.")
    ] = "none",
    repository_poll_secs: Annotated[
        int, Option(min=1, metavar="SECONDS", help="The time between polls.")
    ] = 15,
    plugins: Plugins = None,
    version_compatible: VersionCompatible = False,
    install: Annotated[
        bool,
        Option(
            "--install",
            help="Only install the server, and print the path of its Python.",
        ),
    ] = False,
    endpoint_url: EndpointUrl = None,
    project_dir: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """Run a real Triton server here, until Ctrl-C."""
    if install == (repository is not None):
        raise UsageError(
            "serve takes either what to serve or --install", fix="for example  tritonpack serve build"
        )
    if repository is None:
        from tritonpack.server.installation import find_installation

        python = str(find_installation(lambda event: hint(event.message)).python)
        say(json.dumps({"python": python}) if as_json else python)
        return
    with (
        suppress(KeyboardInterrupt),
        tritonpack.serve(
            repository,
            host=host,
            http_port=http_port,
            grpc_port=grpc_port,
            model_control_mode=model_control_mode,
            repository_poll_secs=repository_poll_secs,
            plugins=plugins or (),
            version_compatible=version_compatible,
            endpoint_url=endpoint_url,
            project_dir=project_dir,
            progress=lambda event: hint(event.message),
        ) as server,
    ):
        addresses = {"http": server.http_url, "grpc": server.grpc_address}
        say(
            json.dumps(addresses)
            if as_json
            else "Serving on {http} and, for gRPC, {grpc}".format(**addresses)
        )
        server.wait()
