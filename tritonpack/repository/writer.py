"""Write built models into a repository, so that an interruption leaves each one old or new."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tritonpack.files import digest_bytes, digest_file, writing
from tritonpack.paths import exists, is_dir, is_file
from tritonpack.repository.config import CONFIG, Config, format_config, pin_versions, schema
from tritonpack.repository.digests import remembered_digest
from tritonpack.repository.layout import ModelFolder
from tritonpack.repository.manifest import MANIFEST, FileDigest, Manifest

_PART = ".tritonpack-part"

Files = Mapping[str, Path | bytes]


@dataclass(frozen=True)
class Draft:
    """A model that is ready to be written under any version number."""

    config: Config
    manifest: Manifest
    version_files: Files
    shared_files: Files = field(default_factory=dict)
    """Files outside the version folder, such as labels."""


def config_digest(config: Config) -> str:
    """Of all that a config says, apart from version numbers."""
    plain = schema.ModelConfig()
    plain.CopyFrom(config)
    plain.ClearField("version_policy")
    for step in plain.ensemble_scheduling.step:
        step.ClearField("model_version")
    return digest_bytes(format_config(plain))


def stage(draft: Draft, folder: Path, version: int) -> Manifest:
    """Write a whole model folder somewhere out of Triton's sight."""
    pin_versions(draft.config, [version])
    manifest = draft.manifest.model_copy(
        update={
            "files": _write(draft.version_files, folder / str(version)),
            "shared_files": _write(draft.shared_files, folder),
            "config_digest": config_digest(draft.config),
        }
    )
    _write({f"{version}/{MANIFEST}": manifest.dump(), CONFIG: format_config(draft.config)}, folder)
    return manifest


def is_whole(model: ModelFolder, version: int, manifest: Manifest) -> bool:
    files = {model.path / str(version) / name: digest for name, digest in manifest.files.items()}
    files |= {model.path / name: digest for name, digest in manifest.shared_files.items()}
    return all(is_file(path) and remembered_digest(path) == digest.blake3 for path, digest in files.items())


def bring_over(staged: Path, repository: Path) -> dict[Path, Path]:
    """The slow half of installing: move the bytes to the repository's disk, as files that Triton ignores."""
    files = sorted(path for path in staged.rglob("*") if is_file(path))
    parts = {
        path.relative_to(staged): repository / f"{_PART}-{staged.name}-{n}" for n, path in enumerate(files)
    }
    for relative, part in parts.items():
        shutil.move(staged / relative, part)
    return parts


def install(parts: Mapping[Path, Path], model: Path, version: int) -> None:
    """The quick half: renames only, with the config last."""
    is_new = not exists(model)
    assembly = (model.parent if is_new else model) / _PART
    for relative, part in parts.items():
        _rename(part, assembly / relative)
    if is_new:
        assembly.rename(model)
        return
    if exists(model / str(version)):  # a fixed version number
        (model / str(version)).rename(assembly / _PART)
    (assembly / str(version)).rename(model / str(version))
    for relative in sorted(parts, key=lambda relative: relative == Path(CONFIG)):
        if relative.parts[0] != str(version):
            _rename(assembly / relative, model / relative)
    shutil.rmtree(assembly)


def remove_leftovers(repository: Path) -> None:
    for path in [*repository.glob(f"{_PART}*"), *repository.glob(f"*/{_PART}")]:
        shutil.rmtree(path) if is_dir(path) else path.unlink()


def _rename(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _write(files: Files, folder: Path) -> dict[str, FileDigest]:
    digests = {}
    for name, content in sorted(files.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, path)
            path.chmod(path.stat().st_mode | content.stat().st_mode & 0o111)
        else:
            with writing(path):
                path.write_bytes(content)
        digests[name] = FileDigest(size=path.stat().st_size, blake3=digest_file(path))
    return digests
