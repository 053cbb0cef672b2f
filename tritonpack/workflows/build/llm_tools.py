"""Quantize a Hugging Face model and build its engine with TensorRT-LLM 1.2's own tools. Both are cached."""

import atexit
import shlex
import shutil
import subprocess
from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from tritonpack.engine.cuda import find_gpu
from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import cache_dir, digest_file, file_lock
from tritonpack.model.language_model import LLM_CONFIG
from tritonpack.paths import is_file
from tritonpack.progress import Event, Progress
from tritonpack.workflows.build.llm_job import LlmJob, as_flags
from tritonpack.workflows.build.llm_sources import MODEL_FILES, require_weights
from tritonpack.workflows.build.recipe import digest_of

BUILDER = "trtllm-build"
SCRIPT_IN_THE_IMAGE = Path("/app/examples/quantization/quantize.py")
_PRINT_VERSION = "from importlib.metadata import version; print(version('tensorrt_llm'))"
_FINISHED = ".finished"


class EngineBuild:
    def __init__(self, job: LlmJob) -> None:
        self._job = job
        self._script = (job.keys.quantize_script or SCRIPT_IN_THE_IMAGE).absolute()
        self._builder = shutil.which(BUILDER)
        beside_builder = self._builder and shutil.which("python3", path=Path(self._builder).parent)
        self._python = beside_builder or "python3"

    @cached_property
    def checkpoint(self) -> Path:
        script = digest_file(self._script) if is_file(self._script) else None
        source = self._job.source.fingerprint(MODEL_FILES)
        key = digest_of(source, self._quantize_flags(), script, self._version())
        return cache_dir("llm-checkpoints") / key[:32]

    @cached_property
    def engine(self) -> Path:
        """Named after all that decides it."""
        gpu = find_gpu()
        key = digest_of(self.checkpoint.name, self._build_flags(), gpu and gpu.name)
        return cache_dir("llm-engines") / key[:32]

    def commands(self) -> list[str]:
        return [shlex.join(self._quantize_command()), shlex.join(self._build_command())]

    def run(self, progress: Progress) -> Path:
        _once(self.engine, lambda: self._build(progress))
        return self.engine

    def _build(self, progress: Progress) -> None:
        if not self._builder:
            fix = (
                "build in the TensorRT-LLM 1.2 image, or delete `quantization`; --dry-run prints the commands"
            )
            raise TritonpackError(f"models.{self._job.name}: {BUILDER} is not on PATH", fix=fix)
        _once(self.checkpoint, lambda: self._quantize(progress))
        progress(Event("building the engine"))
        _run(self._build_command(), BUILDER)

    def _quantize(self, progress: Progress) -> None:
        if not is_file(self._script):
            fix = "name TensorRT-LLM's examples/quantization/quantize.py in llm.quantize_script"
            raise UsageError("there is no such file", where=self._script, fix=fix)
        self._job.source.files(MODEL_FILES, progress)
        require_weights(self._job.model)
        progress(Event(f"quantizing to {self._job.keys.quantization}"))
        _run(self._quantize_command(), self._script.name)

    def _quantize_flags(self) -> dict[str, object]:
        keys = self._job.keys
        return {
            "qformat": keys.quantization,
            "calib_size": keys.calibration_size,
            "kv_cache_dtype": keys.kv_cache_dtype,
            **self._job.parallel_flags(),
        }

    def _build_flags(self) -> dict[str, object]:
        limits = self._job.limits
        longest_prompt = min(limits.max_seq_len, limits.max_num_tokens)
        return {**self._job.size_flags(), "max_input_len": longest_prompt, "kv_cache_type": "paged"}

    def _quantize_command(self) -> list[str]:
        folders = {"model_dir": self._job.source.folder, "output_dir": self.checkpoint}
        return [self._python, str(self._script), *as_flags({**folders, **self._quantize_flags()})]

    def _build_command(self) -> list[str]:
        folders = {"checkpoint_dir": self.checkpoint, "output_dir": self.engine}
        return [BUILDER, *as_flags({**folders, **self._build_flags()})]

    def _version(self) -> str | None:
        if not self._builder:
            return None
        return _run([self._python, "-c", _PRINT_VERSION], "reading TensorRT-LLM's version")


def _once(folder: Path, make: Callable[[], None]) -> None:
    with file_lock(folder):
        if is_file(folder / _FINISHED):
            return
        shutil.rmtree(folder, ignore_errors=True)
        make()
        if not is_file(folder / LLM_CONFIG):
            fix = "run the commands that --dry-run prints, and read their output"
            raise TritonpackError(f"the tool ended well but wrote no {LLM_CONFIG}", where=folder, fix=fix)
        (folder / _FINISHED).touch()


def _run(command: list[str], what: str) -> str:
    """The last lines of its output."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        # An interrupt ends the program without reaching this thread, and the tool would keep the GPU.
        atexit.register(stop := partial(_stop, process))
        tail = "    ".join(deque(process.stdout or (), maxlen=15)).rstrip()
    atexit.unregister(stop)
    if process.returncode:
        problem = f"{what} failed with exit code {process.returncode}:\n    {tail}"
        raise TritonpackError(problem, fix="correct what it reports; --dry-run prints the commands")
    return tail


def _stop(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
