"""A model's name and its version folders."""

import re

from tritonpack.repository.check.backend import has_stock_backend
from tritonpack.repository.check.subject import Subject
from tritonpack.repository.config import CONFIG
from tritonpack.repository.layout import MODEL_NAME, served_versions

_LEADING_NUMBER = re.compile(r"\s*[+-]?[0-9]+", re.ASCII)
_VERSION_LIKE = re.compile(r"(?:v|version)[-_]?([0-9]+)", re.IGNORECASE)


def check_name(model: Subject) -> None:
    if model.config.name not in ("", model.name):
        problem = f'the config says  name: "{model.config.name}", but the folder is "{model.name}"'
        model.error(("name",), problem, "rename the folder, or delete that line")
    if not MODEL_NAME.fullmatch(model.name):
        problem = "Triton cannot read a model of this name from an S3 server with its own address"
        model.warn(model.folder, problem, "use only letters, digits, dots, hyphens and underscores")
    for name in model.subfolders:
        if CONFIG.startswith(name):
            problem = f'Triton takes "{name}" for a second config, and then misses changes to the model'
            model.warn(model.folder / name, problem, "rename it")


def check_versions(model: Subject) -> None:
    """Set `model.served` to the versions that Triton loads."""
    numbers = {name: number for name in model.subfolders if (number := _version_of(model, name)) is not None}
    policy = model.config.version_policy
    served = model.served = served_versions(model.config, set(numbers.values()))
    for name, number in numbers.items():
        if name != str(number):
            problem = f'Triton takes "{name}" for version {number}, and looks for its files in {number}/'
            fatal = number in served and str(number) not in numbers and has_stock_backend(model)
            fix = f'move it out of the model\'s folder, or rename it "{number}"'
            model.add("error" if fatal else "warning", model.folder / name, problem, fix)
    if not numbers:
        fix = f"put the model's files in {model.folder / '1'}"
        if model.config.platform == "ensemble":
            fix = f"make the folder {model.folder / '1'}; even an ensemble needs one"
        model.error(model.folder, "there is no version folder", fix)
        return
    present = ", ".join(map(str, sorted(set(numbers.values()))))
    for index, number in enumerate(policy.specific.versions):
        if number not in served:
            place = ("version_policy", "specific", "versions", index)
            problem = f"the policy names version {number}, which has no folder"
            tried_anyway = number in policy.specific.versions[:index]  # a quirk of how Triton keeps count
            fatal = not served or (tried_anyway and has_stock_backend(model))
            model.add("error" if fatal else "warning", place, problem, f"name one of: {present}")


def check_version_policy(model: Subject) -> None:
    policy = model.config.version_policy
    if policy.HasField("latest") and not policy.latest.num_versions:
        model.error(("version_policy", "latest"), "the policy serves no version", "write  num_versions: 1")
    if policy.HasField("specific") and not policy.specific.versions:
        model.error(("version_policy", "specific"), "the policy serves no version", "write  versions: [ 1 ]")


def _version_of(model: Subject, name: str) -> int | None:
    """Triton reads digits for as long as there are any, and ignores the rest."""
    match = _LEADING_NUMBER.match(name)
    if match and (name == "0" or name[0] != "0"):
        if abs(int(match[0])) < 2**63:
            return int(match[0])
        model.error(model.folder / name, "this number is too large for a version", "number versions from 1")
    elif match or (match := _VERSION_LIKE.fullmatch(name)):
        number = int(match[match.lastindex or 0])
        problem = f'Triton ignores the folder "{name}": a version is a plain number with no leading zero'
        model.warn(model.folder / name, problem, f'rename it "{number}"')
    return None
