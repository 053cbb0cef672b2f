"""An ONNX file, compiled to a plan or packaged for onnxruntime."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from tritonpack.engine.cuda import find_gpu
from tritonpack.engine.facts import Builder
from tritonpack.engine.library import require_version
from tritonpack.errors import TritonpackError, UsageError, collecting, raise_all
from tritonpack.files import digest_file
from tritonpack.progress import Event, Progress
from tritonpack.project.models import Model
from tritonpack.repository.manifest import Source
from tritonpack.repository.served import to_client, to_model
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.cache import compile_once
from tritonpack.workflows.build.compiled import Compiled, draft_compiled
from tritonpack.workflows.build.ranges import check_ranges
from tritonpack.workflows.build.recipe import Built, Recipe, Run, digest_of

_COMPILE_KEYS = {"backend", "max_batch_size", "dims", "shape_values", "tolerance"}
_BUILDERS: dict[str, Builder] = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt-rtx"}
_BASE_MEMORY, _COPIES_OF_WEIGHTS = 2**31, 6


class OnnxRecipe(Recipe):
    def __init__(
        self, name: str, settings: Model, project: str | None, path: Path, progress: Progress
    ) -> None:
        super().__init__(name, settings, project)
        self.location = settings.source or str(path)
        self.model = sources.fetch_onnx(self.location, path, progress)
        self.weights = {file: path.parent / file for file in self.model.external_files}
        self.memory = _BASE_MEMORY + _COPIES_OF_WEIGHTS * sum(
            one.stat().st_size for one in (path, *self.weights.values())
        )
        self.builder: Builder | None = _BUILDERS.get(settings.backend)

        errors: list[TritonpackError] = []
        with collecting(errors):
            check_ranges(name, settings, self.model.signature)
        with collecting(errors):
            self.tensorrt_version = require_version(self.builder) if self.builder else None
            self._require_what_the_backend_needs()
        raise_all(errors)

    def _require_what_the_backend_needs(self) -> None:
        if self.builder == "tensorrt" and not find_gpu():
            fix = "build on the kind of GPU that will serve the model, or use --backend onnxruntime"
            raise TritonpackError("TensorRT builds for the GPU in this machine, and none was found", fix=fix)
        if not self.builder and self.settings.plugins:
            fix = "for onnxruntime, name the server's library in  triton.model_operations.op_library_filename"
            raise UsageError(f"models.{self.name}: `plugins` is for TensorRT", fix=fix)

    @cached_property
    def _key(self) -> str:
        gpu = find_gpu() if self.builder else None
        return digest_of(
            [digest_file(path) for path in (self.model.path, *self.weights.values(), *self.settings.plugins)],
            self.settings.model_dump(mode="json", include=_COMPILE_KEYS, exclude_defaults=True),
            self.sample_digests,
            self.tensorrt_version,
            gpu and [gpu.name, gpu.compute_capability],
        )

    def fingerprint(self) -> object:
        return self._key

    def source(self) -> Source:
        return Source(
            name=sources.public_address(self.location) if "://" in self.location else self.model.path.name,
            sha256=sources.sha256(self.model.path),
            external_weights={name: sources.sha256(path) for name, path in self.weights.items()},
        )

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        def compile_into(folder: Path) -> Compiled:
            from tritonpack.workflows.build.onnx_compiler import compile_onnx

            return compile_onnx(self, folder, progress)

        compiled, folder = compile_once(self._key, compile_into)
        for warning in compiled.warnings:
            progress(Event(warning, warning=True))
        files = {name: folder / name for name in compiled.plans} or {
            "model.onnx": self.model.path,
            **self.weights,
        }
        return draft_compiled(self, compiled, folder, files, built)

    @contextmanager
    def reference(self, built: Mapping[str, Built]) -> Iterator[Run]:
        from tritonpack.model.session import Session

        session, config = Session(self.model.path), built[self.name].config
        yield lambda inputs: to_client(
            session.run(to_model(inputs, config, self.model.signature)), config.output, config
        )
