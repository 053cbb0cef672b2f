"""Which commit a release was made from."""

import os
import subprocess
from pathlib import Path

_CI_VARIABLES = ("TRITONPACK_COMMIT", "GITHUB_SHA", "CI_COMMIT_SHA")


def find_commit(folder: Path) -> str | None:
    """Ends in `-dirty` where tracked files had changes."""
    if named := next(filter(None, map(os.environ.get, _CI_VARIABLES)), None):
        return named
    command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=5).stdout.strip()
            or None
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
