"""The `tritonpack` command. Each verb parses its flags, calls the library and prints the result."""

import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import tritonpack
from tritonpack.cli import bench, build, check, deploy, init, inspect, publish, releases, serve, smoke, tune
from tritonpack.cli.options import ProjectDir
from tritonpack.cli.output import print_error, say
from tritonpack.errors import TritonpackError

VERBS: list[Callable[..., None]] = [
    init.init,
    inspect.inspect,
    build.build,
    check.check,
    serve.serve,
    smoke.smoke,
    deploy.deploy,
    deploy.restart,
    publish.publish,
    releases.status,
    releases.history,
    releases.rollback,
    releases.promote,
    releases.pull,
    releases.gc,
    bench.bench,
    tune.tune,
]

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for verb in VERBS:
    app.command()(verb)
app.command(hidden=True)(build.build_job)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"tritonpack {tritonpack.__version__}")
        raise typer.Exit


@app.callback()
def _before_the_verb(
    context: typer.Context,
    project_dir: ProjectDir = Path(),
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Take ONNX models to a verified NVIDIA Triton endpoint."""
    context.default_map = {verb.__name__: {"project_dir": project_dir} for verb in VERBS}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="tritonpack")
    except TritonpackError as error:
        _fail(error)
    except OSError as error:
        fix = "check the path, its permissions and the free space, then run the command again"
        _fail(TritonpackError(error.strerror or str(error), where=error.filename or "", fix=fix))


def _fail(error: TritonpackError) -> None:
    print_error(error)
    if "--json" in sys.argv:
        errors = [{"problem": one.problem, "where": one.where, "fix": one.fix} for one in error.each()]
        say(json.dumps({"errors": errors, "changed": getattr(error, "changed", [])}, indent=2))
    sys.exit(error.exit_code)
