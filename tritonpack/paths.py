"""What is at a path.

From Python 3.14, pathlib says that nothing is there when it is not allowed to look. A model behind a wrong
permission would then be left out of a release, so these raise instead.
"""

import errno
import stat
from pathlib import Path

_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL)  # the last is a bad name on Windows


def exists(path: Path) -> bool:
    return _mode(path) != 0


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def is_dir(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except ValueError:  # a null character
        return 0
    except OSError as error:
        if error.errno in _NOTHING_THERE:
            return 0
        raise
