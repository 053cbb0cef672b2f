"""Flags that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

ProjectDir = Annotated[Path, Option("-C", metavar="DIR", help="The folder that holds tritonpack.toml.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would change, and change nothing.")]
Models = Annotated[list[str] | None, Option("-m", "--model", help="Only this model. May be repeated.")]
EndpointUrl = Annotated[
    str | None, Option(metavar="URL", help="The S3 server, if it is not AWS. Default: AWS_ENDPOINT_URL.")
]
