"""Aliases of MinIO's `mc`, looked up in the order that `mc` uses."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from tritonpack.errors import UsageError, suggest
from tritonpack.files import read_text
from tritonpack.paths import is_file
from tritonpack.store.address import Keys

_SET_ONE = "run  mc alias set NAME URL ACCESS_KEY SECRET_KEY"


class Alias(NamedTuple):
    url: str
    keys: Keys | None
    virtual_hosts: bool = False


def read_alias(name: str) -> Alias:
    variable = f"MC_HOST_{name}"
    if value := os.environ.get(variable) or _variables_in_file().get(variable):
        return _from_variable(value, variable)
    path = _config_file()
    try:
        aliases = json.loads(read_text(path))["aliases"] if is_file(path) else {}
        if name not in aliases:
            fix = suggest(name, aliases) if aliases else _SET_ONE
            raise UsageError(f'mc has no alias "{name}"', where=path, fix=fix)
        entry = aliases[name]
        keys = Keys(entry.get("accessKey"), entry.get("secretKey"), entry.get("sessionToken") or None)
        return Alias(str(entry["url"]), keys if keys.access else None, entry.get("path") in ("dns", "off"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UsageError("this is not a configuration of mc", where=path, fix=_SET_ONE) from None


def _variables_in_file() -> dict[str, str]:
    path = os.environ.get("MC_CONFIG_ENV_FILE")
    lines = read_text(Path(path)).splitlines() if path else []
    return {name.strip(): value.strip() for name, _, value in (line.partition("=") for line in lines)}


def _from_variable(value: str, variable: str) -> Alias:
    # mc does not percent-decode the keys, so a URL parser would get them wrong.
    scheme, _, rest = value.partition("://")
    secrets, _, host = rest.rpartition("@")
    if scheme not in ("http", "https") or ":" not in secrets:
        fix = "set it to https://ACCESS_KEY:SECRET_KEY@host"
        raise UsageError("this variable is not in the form that mc expects", where=variable, fix=fix)
    return Alias(f"{scheme}://{host}", Keys(*secrets.split(":", 2)))


def _config_file() -> Path:
    if folder := os.environ.get("MC_CONFIG_DIR"):
        return Path(folder) / "config.json"
    paths = [Path.home() / name / "config.json" for name in (".mc", ".mcli", "mc")]
    return next((path for path in paths if is_file(path)), paths[0])
