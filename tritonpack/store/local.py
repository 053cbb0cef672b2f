"""A local repository, read as candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tritonpack.errors import TritonpackError, UsageError, collecting, raise_all, suggest
from tritonpack.paths import is_dir, is_file
from tritonpack.records import is_safe_path
from tritonpack.relations import with_members
from tritonpack.repository.compatibility import read_needs
from tritonpack.repository.config import CONFIG
from tritonpack.repository.layout import ModelFolder, is_private, model_folders
from tritonpack.repository.manifest import MANIFEST, Manifest
from tritonpack.store.candidate import Candidate, Source
from tritonpack.store.configs import named_files, steps_of
from tritonpack.store.ledger import PLACEHOLDER, PLACEHOLDER_TEXT, File, Version, is_content
from tritonpack.store.local_files import Hasher, LocalFile
from tritonpack.store.snapshot import group_by_version, version_of


@dataclass(frozen=True)
class LocalCandidate(Candidate):
    files: dict[str, LocalFile] = field(default_factory=dict)
    manifests: dict[int, Manifest | None] = field(default_factory=dict)

    def full_version(self, number: int) -> Version:
        version, manifest = self.versions[number], self.manifests[number]
        local = {path: self.files[key] for path in version.files if (key := f"{number}/{path}") in self.files}
        plans = manifest.plans if manifest else {}
        needs = {path: read_needs(file.path, plans.get(path), self.config) for path, file in local.items()}
        files = version.files | {path: _with_parts(file) for path, file in local.items()}
        return version.model_copy(update={"files": files, "needs": {p: n for p, n in needs.items() if n}})

    def full_shared_file(self, path: str) -> File:
        return _with_parts(self.files[path])


def _with_parts(file: LocalFile) -> File:
    return File(size=file.size, blake3=file.digest, parts=file.digest_parts())


class LocalRepository:
    """Starts hashing at once; `candidates` waits for it."""

    def __init__(self, path: Path, hasher: Hasher, models: Sequence[str] = ()) -> None:
        self.path, self._hasher = path, hasher
        self.folders = _chosen({folder.name: folder for folder in model_folders(path)}, models, path)
        self.skipped = sorted(entry.name for entry in path.iterdir() if is_private(entry.name))
        """Dot-files and the like, by path in the repository."""
        self._paths = {folder.name: list(self._published_paths(folder)) for folder in self.folders}
        for folder in self.folders:
            for name in self._paths[folder.name]:
                hasher.start(folder.path / name)

    @property
    def missing_members(self) -> set[str]:
        """The models that its ensembles name and that it does not hold."""
        named = {member for folder in self.folders for member in steps_of(folder.config)}
        return named - self._paths.keys()

    def candidates(self, project: str | None) -> list[Candidate]:
        found: list[Candidate] = []
        errors: list[TritonpackError] = []
        for folder in self.folders:
            with collecting(errors):
                found.append(self._candidate(folder, project))
        raise_all(errors)
        return found

    def _published_paths(self, folder: ModelFolder) -> Iterator[str]:
        unserved = {str(number) for number in folder.versions} - set(map(str, folder.served_versions))
        named = {file.path for file in named_files(folder.config)}
        paths = set(self._walk(folder.path, "", unserved | {CONFIG}, ()))
        yield from sorted(paths | {path for path in named if _is_inside(folder.path, path)})

    def _walk(self, folder: Path, prefix: str, leave_out: set[str], above: tuple[Path, ...]) -> Iterator[str]:
        for entry in sorted(folder.iterdir()):
            if is_private(entry.name):
                self.skipped.append(entry.relative_to(self.path).as_posix())
            elif entry.name in leave_out:
                continue
            elif not (entry.name.isprintable() and is_safe_path(prefix + entry.name)):
                fix = "rename it with only letters, digits, '.', '_' and '-'"
                raise TritonpackError(
                    "a store cannot hold a file of this name", where=ascii(str(entry)), fix=fix
                )
            elif is_file(entry):
                yield prefix + entry.name
            elif is_dir(entry) and not (entry.is_symlink() and any(map(entry.samefile, (*above, folder)))):
                yield from self._walk(entry, f"{prefix}{entry.name}/", set(), (*above, folder))
            else:
                problem = "this is a broken link, a link to a folder above it, or not a regular file"
                raise TritonpackError(
                    problem, where=entry, fix="replace it with the file itself, or delete it"
                )

    def _candidate(self, folder: ModelFolder, project: str | None) -> Candidate:
        if not (served := folder.served_versions):
            fix = "add a version folder such as 1/, or correct version_policy"
            raise TritonpackError("this model has no version to serve", where=folder.path, fix=fix)
        local = {path: self._hasher.start(folder.path / path).result() for path in self._paths[folder.name]}
        files = {path: File(size=file.size, blake3=file.digest) for path, file in local.items()}
        manifests = {number: folder.manifest(number) for number in served}
        owners = [manifest.project for manifest in manifests.values() if manifest]
        return LocalCandidate(
            name=folder.name,
            project=(owners[-1] if owners else None) if project is None else project or None,
            config=folder.config,
            versions={
                n: _version(folder.path / str(n), group_by_version(files, n), manifests[n]) for n in served
            },
            shared={path: file for path, file in files.items() if version_of(path) not in served},
            sources={file.digest: partial(Source, file.read) for file in local.values()},
            files=local,
            manifests=manifests,
        )


def _is_inside(folder: Path, path: str) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts and is_file(folder / path)


def _version(folder: Path, files: dict[str, File], manifest: Manifest | None) -> Version:
    if not manifest:
        return Version(files=files or {PLACEHOLDER: File.of(PLACEHOLDER_TEXT)})
    found = {path: file.blake3 for path, file in files.items() if path != MANIFEST and is_content(path)}
    built = {path: file.blake3 for path, file in manifest.files.items() if is_content(path)}
    if differing := sorted({path for path, _ in found.items() ^ built.items()}):
        raise TritonpackError(
            f"these files are not as build left them: {', '.join(differing)}",
            where=folder,
            fix=f"run  tritonpack build  again, or delete {MANIFEST} to publish the folder as your own",
        )
    return Version(
        files=files, inputs_digest=manifest.inputs_digest, fixed=manifest.fixed_version is not None
    )


def _chosen(folders: dict[str, ModelFolder], names: Sequence[str], where: Path) -> list[ModelFolder]:
    """The models named, with their members; all where none is named."""
    if is_file(where / CONFIG) and not any(folder.versions for folder in folders.values()):
        fix = f"name the folder above it, with  -m {where.resolve().name}"
        raise TritonpackError("this is one model's folder, not a repository", where=where, fix=fix)
    if not folders:
        fix = "name the folder that holds the model folders"
        raise TritonpackError("this repository holds no model", where=where, fix=fix)
    for name in set(names) - folders.keys():
        raise UsageError(f'there is no model "{name}"', where=where, fix=suggest(name, folders))
    wanted = with_members(names, lambda name: steps_of(folders[name].config).keys() & folders.keys())
    return [folders[name] for name in sorted(wanted if names else folders)]
