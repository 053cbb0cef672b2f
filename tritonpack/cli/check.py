from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import tritonpack
from tritonpack.cli.options import AsJson, ProjectDir
from tritonpack.cli.output import print_json, say


def check(
    path: Annotated[Path, Argument(metavar="PATH", help="A Triton repository, or one model's folder.")],
    config_only: Annotated[
        bool, Option("--config-only", help="Judge the text of the configs alone, and no other file.")
    ] = False,
    strict: Annotated[
        bool, Option("--strict", help="Check for a server that runs with --disable-auto-complete-config.")
    ] = False,
    gpu_memory: Annotated[
        str | None,
        Option(metavar="SIZE|TARGET", help="Refuse a language model that does not fit a GPU of this size."),
    ] = None,
    project_dir: ProjectDir = Path(),
    as_json: AsJson = False,
) -> None:
    """Find the faults that Triton would find, with no server."""
    report = tritonpack.check(
        path, config_only=config_only, strict=strict, gpu_memory=gpu_memory, project_dir=project_dir
    )
    if as_json:
        print_json(report)
    else:
        for finding in report.findings:
            say(str(finding))
        counts = Counter(finding.severity for finding in report.findings)
        totals = [_count(counts["error"], "error"), _count(counts["warning"], "warning")]
        totals += [f"{counts['unchecked']} unchecked"] if counts["unchecked"] else []
        say(f"Checked {_count(len(report.models), 'model')}: {', '.join(totals)}")
    if not report.ok:
        raise Exit(1)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
