"""A ready Triton model folder, of any backend, taken as it is."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

from tritonpack.errors import UsageError
from tritonpack.model.sample_files import read_samples
from tritonpack.model.tolerance import Criteria
from tritonpack.paths import is_dir
from tritonpack.progress import Progress
from tritonpack.project.models import ONNX_KEYS, Model
from tritonpack.repository.config import CONFIG, format_config
from tritonpack.repository.digests import remembered_digest
from tritonpack.repository.layout import VERSION_NAME, ModelFolder, is_private
from tritonpack.repository.manifest import ANSWERS, BUILD_LOG, MANIFEST, Parity
from tritonpack.repository.served import served_signature
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build.compiled import answers_to_keep
from tritonpack.workflows.build.recipe import Built, Recipe, Run

_FOR_COMPILED_MODELS = {"backend", "max_batch_size", *ONNX_KEYS} - {"gpus"}


class FolderRecipe(Recipe):
    def __init__(
        self, name: str, settings: Model, project: str | None, path: Path, siblings: set[str]
    ) -> None:
        super().__init__(name, settings, project)
        if keys := sorted(_FOR_COMPILED_MODELS & settings.model_fields_set):
            problem = f"models.{name}: a ready folder is taken as it is, so {', '.join(keys)} cannot apply"
            raise UsageError(problem, fix=f"change its config, or set the field under [models.{name}.triton]")
        self._folder = ModelFolder(path)
        versions = self._folder.served_versions
        if len(versions) != 1:
            fix = (
                "keep one, in a folder such as 1/"
                if versions
                else "put the model's files in a folder named 1"
            )
            raise UsageError(
                f"this folder serves {len(versions)} versions, and a project's model has one",
                where=path,
                fix=fix,
            )
        self._earlier = self._folder.manifest(versions[0])
        self._version_files = _files_in(path / str(versions[0]))
        self._version_files.pop(MANIFEST, None)
        self._shared_files = {
            name: file for name, file in _files_in(path, skip_versions=True).items() if name != CONFIG
        }
        steps = self._folder.config.ensemble_scheduling.step
        self.needs = tuple(dict.fromkeys(step.model_name for step in steps if step.model_name in siblings))

    def fingerprint(self) -> object:
        files = [self._version_files, self._shared_files]
        digests = [
            {name: remembered_digest(path) for name, path in group.items() if name != BUILD_LOG}
            for group in files
        ]
        return [digests, format_config(self._folder.config).decode()]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        config = deepcopy(self._folder.config)
        config.name = self.name
        for step in config.ensemble_scheduling.step:
            if step.model_name in self.needs:
                step.model_version = built[step.model_name].version
        config, labels = self.customise(config)
        files: dict[str, Path | bytes] = dict(self._version_files)
        if self.settings.samples:
            optional = [entry.name for entry in config.input if entry.optional]
            cases = read_samples(
                self.settings.samples, served_signature(config), self.settings.expected, optional
            )
            files[ANSWERS] = answers_to_keep(
                cases, config.max_batch_size, Criteria(tolerance=self.settings.tolerance)
            ).dump()
        facts = {"parity": Parity(outcome="not needed", detail="the folder is taken as it is")}
        if self._earlier:
            facts = {
                name: getattr(self._earlier, name) for name in ("source", "signature", "plans", "parity")
            }
        manifest = self.manifest(built, kind="folder", batching="as its config says", **facts)
        return Draft(config, manifest, files, {**self._shared_files, **labels})

    @contextmanager
    def reference(self, built: Mapping[str, Built], progress: Progress) -> Iterator[Run]:
        """Only Triton can run a model folder."""
        from tritonpack.endpoint.connection import Connection
        from tritonpack.endpoint.http_client import HttpClient
        from tritonpack.server.installation import find_installation
        from tritonpack.server.triton import LocalTriton

        installation = find_installation(progress)
        with tempfile.TemporaryDirectory() as repository:
            for name, model in built.items():
                (Path(repository) / name).symlink_to(model.folder.resolve())
            with (
                LocalTriton(
                    repository, control_mode="explicit", load=[self.name], installation=installation
                ) as server,
                HttpClient(server.http_url, Connection()) as client,
            ):
                yield lambda inputs: client.infer(self.name, inputs).outputs
        for bytecode in list(built[self.name].folder.rglob("__pycache__")):
            shutil.rmtree(bytecode)


def _files_in(folder: Path, *, skip_versions: bool = False) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for entry in sorted(folder.iterdir()):
        if is_private(entry.name) or (skip_versions and is_dir(entry) and VERSION_NAME.fullmatch(entry.name)):
            continue
        if is_dir(entry):
            files |= {f"{entry.name}/{name}": path for name, path in _files_in(entry).items()}
        else:
            files[entry.name] = entry
    return files
