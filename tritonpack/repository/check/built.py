"""What `build` recorded about a model file."""

from pathlib import Path

from tritonpack.errors import TritonpackError
from tritonpack.repository.check.subject import Subject
from tritonpack.repository.layout import ModelFolder
from tritonpack.repository.manifest import MANIFEST, Manifest

_REBUILD = "run  tritonpack build  again"


def trusted_manifest(model: Subject, version: int, file: Path) -> Manifest | None:
    """The version's manifest, for as long as `file` has the size that it records."""
    folder = model.folder / str(version)
    try:
        manifest = ModelFolder(model.folder).manifest(version)
    except TritonpackError as error:
        model.warn(folder / MANIFEST, f"{error.problem}; it was not used", error.fix)
        return None
    if manifest is None or manifest.kind == "folder":
        return None
    recorded, size = manifest.files.get(file.relative_to(folder).as_posix()), file.stat().st_size
    if recorded is None:
        model.warn(file, "the manifest does not list this file, so it was not used", _REBUILD)
    elif recorded.size != size:
        problem = (
            f"this file has {size:,} bytes, not the {recorded.size:,} built, so its manifest was not used"
        )
        model.warn(file, problem, _REBUILD)
    else:
        return manifest
    return None
