"""An ONNX file, compiled to plans or packaged for onnxruntime."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.facts import Builder
from tritonpack.engine.library import installed_version, require_version
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.model.client_inputs import check_images, shrink_inputs
from tritonpack.model.empty_slots import without_empty_slots
from tritonpack.model.graph_files import load_whole, save_whole
from tritonpack.model.onnx_file import OnnxFile, read_onnx
from tritonpack.progress import Event, Progress
from tritonpack.project.models import ENGINE_KEYS, ONNX_KEYS, Model
from tritonpack.repository.digests import remembered_digest, sha256
from tritonpack.repository.manifest import Source
from tritonpack.repository.served import to_client, to_model
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.compiled import Compiled, draft_compiled
from tritonpack.workflows.build.fleet import draft_fleet
from tritonpack.workflows.build.locations import public_address
from tritonpack.workflows.build.ranges import check_ranges
from tritonpack.workflows.build.recipe import Built, Recipe, Run, digest_of
from tritonpack.workflows.build.workshop import Workshop

_BUILDERS: dict[str, Builder] = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt-rtx"}
_BASE_MEMORY, _COPIES_OF_WEIGHTS = 2**31, 8


class OnnxRecipe(Recipe):
    def __init__(
        self, name: str, settings: Model, project: str | None, path: Path, progress: Progress
    ) -> None:
        super().__init__(name, settings, project)
        self.location = settings.source or str(path)
        self.model = sources.fetch_onnx(self.location, path, progress, settings.sha256)
        self.weights = {file: path.parent / file for file in self.model.external_files}
        size = sum(one.stat().st_size for one in (path, *self.weights.values()))
        self.memory = _BASE_MEMORY + _COPIES_OF_WEIGHTS * size
        self.builder = _BUILDERS.get(settings.backend)
        self.tensorrt_version = installed_version(self.builder) if self.builder else None
        self.gpus = tuple(dict.fromkeys(settings.gpus)) if self.builder else ()
        check_ranges(name, settings, self.model.signature)
        check_images(settings.uint8_images, self.model.signature, f"models.{name}.uint8_images")
        for problem, fix in self._conflicts():
            raise UsageError(f"models.{name}: {problem}", fix=fix)

    def _conflicts(self) -> Iterator[tuple[str, str]]:
        settings = self.settings
        if settings.precision in ("int8", "fp8") and not settings.samples:
            yield (
                f"{settings.precision} is calibrated on real inputs, never on generated ones",
                "give some in `samples`",
            )
        if not self.builder and settings.precision == "auto":
            yield 'precision "auto" times TensorRT engines', "for onnxruntime, name a precision such as fp16"
        if not self.builder and settings.plugins:
            yield (
                "`plugins` is for TensorRT",
                "name the server's library in  triton.model_operations.op_library_filename",
            )
        if self.builder == "tensorrt-rtx" and (
            settings.version_compatible or settings.hardware_compatibility != "none"
        ):
            yield "TensorRT-RTX has no hardware or version compatibility", "name the GPUs in `gpus` instead"

    def prepare(self, workshop: Workshop) -> None:
        super().prepare(workshop)
        if self.builder and not (self.gpus and workshop.image):
            require_version(self.builder)
        if self.builder and workshop.on and not self.gpus:
            raise UsageError(
                f"models.{self.name}: --on needs to know the GPUs", fix='add  gpus = ["9.0"],  or pass --gpu'
            )
        if self.builder == "tensorrt" and not self.gpus and not find_gpu():
            fix = "build on the kind of GPU that will serve the model, or use --backend onnxruntime"
            raise TritonpackError("TensorRT builds for the GPU in this machine, and none was found", fix=fix)

    @cached_property
    def _inputs(self) -> str:
        keys = {"backend", "max_batch_size", "tolerance", *ONNX_KEYS} - (
            {"gpus", "plugins"} if self.builder else ENGINE_KEYS
        )
        return digest_of(
            [
                remembered_digest(path)
                for path in (self.model.path, *self.weights.values(), *self.settings.plugins)
            ],
            self.settings.model_dump(mode="json", include=keys, exclude_defaults=True),
            self.sample_digests,
        )

    def key(self, capability: str | None = None) -> str:
        """Of the cache entry. A fleet's plans go by the image that builds them, where there is one."""
        if capability:
            return digest_of(self._inputs, self.workshop.image or self.tensorrt_version, capability)
        gpu = find_gpu() if self.builder else None
        return digest_of(self._inputs, self.tensorrt_version, gpu and [gpu.name, gpu.compute_capability])

    def fingerprint(self) -> object:
        return sorted(map(self.key, self.gpus)) or self.key()

    def source(self) -> Source:
        return Source(
            name=self._source_name,
            sha256=sha256(self.model.path),
            external_weights={name: sha256(path) for name, path in self.weights.items()},
        )

    def as_clients_see_it(self, scratch: Path) -> OnnxFile:
        source = without_empty_slots(self.model, scratch)
        is_readable = not self.builder or all(span.is_plain for span in source.require_external_files())
        if is_readable and not (self.settings.fp16_inputs or self.settings.uint8_images):
            return source
        model = load_whole(source)
        shrink_inputs(model, self.settings.uint8_images, fp16=self.settings.fp16_inputs)
        return read_onnx(save_whole(model, scratch / "model.onnx"))

    def compile(self, progress: Progress, capability: str | None = None) -> tuple[Compiled, Path]:
        def compile_into(folder: Path) -> Compiled:
            from tritonpack.workflows.build.onnx_compiler import OnnxCompiler

            return OnnxCompiler(self, capability, progress).compile_into(folder)

        compiled, folder = self.workshop.cache.compile_once(self.key(capability), compile_into, progress)
        return self.adopt(compiled, progress), folder

    def adopt(self, compiled: Compiled, progress: Progress) -> Compiled:
        """The cache goes by content, so an entry may come from a file of another name."""
        for warning in compiled.warnings:
            progress(Event(warning, warning=True))
        return compiled.model_copy(
            update={"source": compiled.source.model_copy(update={"name": self._source_name})}
        )

    @property
    def _source_name(self) -> str:
        return public_address(self.location) if "://" in self.location else self.model.path.name

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        if self.gpus:
            return draft_fleet(self, built, progress)
        compiled, folder = self.compile(progress)
        made = {file.name: file for file in folder.glob("model.*")}
        return draft_compiled(
            self, compiled, folder, made or {"model.onnx": self.model.path, **self.weights}, built
        )

    @contextmanager
    def reference(self, built: Mapping[str, Built], progress: Progress) -> Iterator[Run]:
        from tritonpack.model.session import Session

        with tempfile.TemporaryDirectory() as scratch:
            model, config = self.as_clients_see_it(Path(scratch)), built[self.name].config
            session = Session(model.path)
            yield lambda inputs: to_client(
                session.run(to_model(inputs, config, model.signature)), config.output, config
            )
