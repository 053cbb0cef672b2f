"""Stage whatever changed, check it, and only then touch the repository."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import cache_dir, digest_bytes, file_lock
from tritonpack.paths import exists, is_dir, is_file
from tritonpack.progress import Event, Progress
from tritonpack.records import Record
from tritonpack.repository import writer
from tritonpack.repository.check import check_repository
from tritonpack.repository.config import CONFIG
from tritonpack.repository.layout import ModelFolder
from tritonpack.repository.manifest import MANIFEST, Manifest
from tritonpack.workflows.build.recipe import Built, Recipe
from tritonpack.workflows.build.schedule import run_in_order
from tritonpack.workflows.build.workshop import DeferredError


class BuiltModel(Record):
    name: str
    version: int
    outcome: Literal["built", "unchanged", "to build"]
    max_batch_size: int | None = None
    manifest: Manifest | None = None
    seconds: float = 0
    commands: tuple[str, ...] = ()


def build_into(
    repository: Path, recipes: Mapping[str, Recipe], dry_run: bool, progress: Progress
) -> tuple[BuiltModel, ...]:
    staging = cache_dir("staging") / digest_bytes(bytes(repository.resolve()))[:32]
    job = _Job(repository, staging, dry_run, progress)
    with file_lock(staging):
        shutil.rmtree(staging, ignore_errors=True)
        try:
            run_in_order(recipes, job.build)
            job.install()
        finally:
            job.stopped = True
            shutil.rmtree(staging, ignore_errors=True)
    return tuple(job.results[name] for name in recipes)


class _Job:
    def __init__(self, repository: Path, staging: Path, dry_run: bool, progress: Progress) -> None:
        self._repository, self._staging, self._dry_run, self._progress = (
            repository,
            staging,
            dry_run,
            progress,
        )
        self._built: dict[str, Built] = {}
        self.results: dict[str, BuiltModel] = {}
        self.stopped = False

    def build(self, recipe: Recipe) -> None:
        def progress(event: Event) -> None:
            if self.stopped:
                raise TritonpackError("the build was stopped")
            self._progress(replace(event, message=f"{name}: {event.message}"))

        name, started = recipe.name, time.monotonic()
        existing = ModelFolder(self._repository / name)
        version = (
            recipe.settings.version or max(existing.versions if is_dir(existing.path) else [], default=0) + 1
        )
        model = _current(existing)
        unchanged = model is not None and self._is_up_to_date(model, recipe)
        if not unchanged and (self._dry_run or not self._built.keys() >= set(recipe.needs)):
            self.results[name] = BuiltModel(
                name=name, version=version, outcome="to build", commands=tuple(recipe.commands())
            )
            return
        if not (model and unchanged):
            _refuse_foreign_version(existing, version)
            try:
                draft = recipe.draft(self._built, progress)
            except DeferredError as deferred:
                self.results[name] = BuiltModel(
                    name=name, version=version, outcome="to build", commands=tuple(deferred.commands)
                )
                return
            model = Built(
                self._staging / name,
                version,
                draft.config,
                writer.stage(draft, self._staging / name, version),
            )
        elif writer.config_digest(model.config) != model.manifest.config_digest:
            progress(
                Event(
                    f"its config was edited by hand; put the change in [models.{name}.triton]", warning=True
                )
            )
        self._built[name] = model
        self.results[name] = BuiltModel(
            name=name,
            version=model.version,
            commands=tuple(recipe.commands()) if self._dry_run else (),
            outcome="unchanged" if unchanged else "built",
            max_batch_size=model.config.max_batch_size,
            manifest=model.manifest,
            seconds=round(time.monotonic() - started, 2),
        )

    def _is_up_to_date(self, model: Built, recipe: Recipe) -> bool:
        steps = model.config.ensemble_scheduling.step
        return (
            all(name in self._built for name in recipe.needs)
            and all(
                self._built[one.model_name].version == one.model_version
                for one in steps
                if one.model_name in recipe.needs
            )
            and model.manifest.inputs_digest == recipe.inputs_digest(self._built)
            and writer.is_whole(ModelFolder(model.folder), model.version, model.manifest)
        )

    def install(self) -> None:
        staged = {name: model for name, model in self._built.items() if self.results[name].outcome == "built"}
        if staged:
            self._check(staged)
            self._repository.mkdir(parents=True, exist_ok=True)
        if self._dry_run:
            return
        writer.remove_leftovers(self._repository)
        try:
            parts = {
                name: writer.bring_over(model.folder, self._repository) for name, model in staged.items()
            }
            for name, model in staged.items():
                previous = _current(ModelFolder(self._repository / name))
                self._keep_foreign_config(self._repository / name, previous, model.version)
                writer.install(parts[name], self._repository / name, model.version)
                for file in (
                    previous.manifest.shared_files.keys() - model.manifest.shared_files.keys()
                    if previous
                    else ()
                ):
                    (self._repository / name / file).unlink(missing_ok=True)
        finally:
            writer.remove_leftovers(self._repository)

    def _check(self, staged: Mapping[str, Built]) -> None:
        others = {name: model.config for name, model in self._built.items() if name not in staged}
        members = {
            one.model_name for model in staged.values() for one in model.config.ensemble_scheduling.step
        }
        for name in members - self._built.keys():
            if is_file(self._repository / name / CONFIG):
                others[name] = ModelFolder(self._repository / name).config
        report = check_repository(self._staging, known_models=others)
        findings = tuple(
            one.model_copy(update={"file": one.file.replace(str(self._staging), "the new repository")})
            for one in report.findings
        )
        report.model_copy(update={"findings": findings}).raise_for_errors()
        for finding in findings:
            self._progress(Event(f"{finding.model}: {finding.problem}", warning=True))

    def _keep_foreign_config(self, folder: Path, previous: Built | None, version: int) -> None:
        ours = previous and writer.config_digest(previous.config) == previous.manifest.config_digest
        if is_file(folder / CONFIG) and not ours:
            kept = shutil.copyfile(folder / CONFIG, folder / f".config-before-{version}.pbtxt")
            self._progress(
                Event(f"{folder.name}: its config was written by hand, and is kept as {kept}", warning=True)
            )


def _current(model: ModelFolder) -> Built | None:
    """What an earlier build left, unless that is damaged."""
    with suppress(TritonpackError, FileNotFoundError):
        for version in model.served_versions[-1:]:
            if manifest := model.manifest(version):
                return Built(model.path, version, model.config, manifest)
    return None


def _refuse_foreign_version(model: ModelFolder, version: int) -> None:
    folder = model.path / str(version)
    if exists(folder) and not exists(folder / MANIFEST):
        problem = f"models.{model.name}: version {version} would replace files that tritonpack did not write"
        raise UsageError(problem, where=folder, fix="name another folder with -o, or move these away")
