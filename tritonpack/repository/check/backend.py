"""Which backend Triton gives a model, and which file that backend opens."""

from difflib import get_close_matches
from typing import NamedTuple

from tritonpack.errors import suggest
from tritonpack.paths import exists
from tritonpack.repository.check.subject import Subject
from tritonpack.repository.config_tokens import TEMPLATE


class Format(NamedTuple):
    backend: str
    platform: str
    file: str


FORMATS = [  # in the order in which Triton tries them
    Format("tensorflow", "tensorflow_graphdef", "model.graphdef"),
    Format("tensorflow", "tensorflow_savedmodel", "model.savedmodel"),
    Format("tensorrt", "tensorrt_plan", "model.plan"),
    Format("onnxruntime", "onnxruntime_onnx", "model.onnx"),
    Format("openvino", "", "model.xml"),
    Format("pytorch", "pytorch_libtorch", "model.pt"),
    Format("pytorch", "libtorch", "model.pt"),
    Format("pytorch", "torch_aoti", "model.pt2"),
    Format("python", "", "model.py"),
]
_PLATFORMS = {known.platform: known.backend for known in FORMATS if known.platform}
_BACKENDS = sorted({known.backend for known in FORMATS})
_NICKNAMES = {
    "onnx": "onnxruntime",
    "ort": "onnxruntime",
    "trt": "tensorrt",
    "torch": "pytorch",
    **_PLATFORMS,
}
_SEPARATE_PRODUCTS = ("tensorrtllm",)


def resolve_backend(model: Subject) -> None:
    """Fill in `backend` and `platform` as Triton does. Both stay empty where only the files could tell."""
    config = model.config
    if found := next((known for known in FORMATS if _selects(model, known)), None):
        config.backend = config.backend or found.backend
        config.platform = config.platform or found.platform
    elif not (config.backend or config.platform or config.default_model_filename or model.mode.config_only):
        config.backend = model.name.partition(".")[2]
    _check_pair(model)
    _check_spelling(model)


def has_stock_backend(model: Subject) -> bool:
    """Whether the backend is one whose own rules are known here."""
    return model.config.backend in _BACKENDS


def model_file_name(model: Subject) -> str:
    """Empty where the backend has no rule that is known here."""
    config = model.config
    usual = (known.file for known in FORMATS if known[:2] == (config.backend, config.platform))
    return str(config.default_model_filename or next(usual, ""))


def _selects(model: Subject, known: Format) -> bool:
    config = model.config
    if config.backend and config.backend != known.backend:
        return False
    if config.backend and known.backend != "tensorflow":
        return True
    if known.platform and config.platform == known.platform:
        return True
    if config.default_model_filename:
        named = bool(config.default_model_filename == known.file)
        return named and not (known.backend == "tensorflow" and config.platform)
    first_version = model.subfolders[:1]
    return not config.platform and any(exists(model.folder / name / known.file) for name in first_version)


def _check_pair(model: Subject) -> None:
    backend, platform = model.config.backend, model.config.platform
    fitting = [name for name, owner in _PLATFORMS.items() if owner == backend]
    files_may_tell = model.mode.config_only and not platform and not model.config.default_model_filename
    if platform == "ensemble":
        if backend:
            model.error(
                ("backend",), f'an ensemble has no backend, but this one has "{backend}"', "delete it"
            )
    elif files_may_tell:
        return
    elif not backend and platform:
        fix = suggest(platform, [*_PLATFORMS, "ensemble"])
        if platform in _BACKENDS:
            fix = f'write  backend: "{platform}"  instead'
        model.error(("platform",), f'Triton knows no platform "{platform}"', fix)
    elif not backend:
        problem = "neither the config nor the files of the first version say which backend to use"
        model.error((), problem, 'add a line such as  backend: "onnxruntime"  to the config')
    elif fitting and platform not in fitting:
        fix = "write  " + "  or  ".join(f'platform: "{name}"' for name in fitting)
        model.error(("platform",), f'backend "{backend}" does not go with platform "{platform}"', fix)


def _check_spelling(model: Subject) -> None:
    """Any name may be a custom backend, so a near miss is only a warning."""
    backend = model.config.backend
    if TEMPLATE.search(backend):
        model.error(("backend",), f"{backend} is an unfilled template", "replace it with the backend's name")
    elif backend not in (*_BACKENDS, *_SEPARATE_PRODUCTS):
        near = get_close_matches(backend.lower(), _BACKENDS, n=1, cutoff=0.8)
        if meant := _NICKNAMES.get(backend.lower()) or "".join(near):
            model.warn(("backend",), f'stock Triton has no backend "{backend}"', f'did you mean "{meant}"?')
