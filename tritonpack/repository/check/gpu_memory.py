"""Whether each language model leaves a GPU room for one sequence."""

from pathlib import Path

from tritonpack.model.llm_fit import Footprint, estimate_footprint, in_mib
from tritonpack.repository.check.subject import Subject
from tritonpack.repository.layout import ModelFolder
from tritonpack.repository.llm.layouts import WeightsElsewhereError, read_served


def check_fit(models: list[Subject]) -> None:
    """Each is judged as if it had the GPU to itself."""
    judged = []
    for model in models:
        if model.readable and (size := model.mode.gpu_memory):
            with model.reading(model.folder):
                folder = ModelFolder(model.folder)
                judged += [model for one in folder.served_versions if _judge(model, folder, one, size)]
    for model in judged[1:]:
        problem = f'it was judged alone, but "{judged[0].name}" takes most of any GPU that they share'
        model.warn(model.folder, problem, "give each its own GPU, or lower `kv_cache_fraction`")


def _judge(model: Subject, folder: ModelFolder, version: int, gpu_memory: int) -> bool:
    """Whether this is a language model."""
    try:
        served = read_served(folder, version)
    except WeightsElsewhereError as error:
        model.add("unchecked", Path(error.where), f"{error.problem}, so its fit is unknown", error.fix)
        return True
    if served:
        _refuse_misfit(model, version, estimate_footprint(*served, gpu_memory), bool(served[0].engine))
    return bool(served)


def _refuse_misfit(model: Subject, version: int, footprint: Footprint, is_engine: bool) -> None:
    if not (fit := footprint.fit) or fit.sequences:
        return
    limits, longest = footprint.limits, fit.longest_sequence
    problem = (
        f"one sequence of {limits.max_seq_len:,} tokens does not fit {in_mib(fit.gpu_memory)}: the weights take "
        f"{in_mib(footprint.weights)}, activations about {in_mib(fit.activations)} and the runtime "
        f"{in_mib(fit.runtime)}, which leaves a KV cache of {fit.kv_cache_tokens:,} tokens"
    )
    fix = "no length fits: quantize the model, spread it over more GPUs, or use a larger one"
    if longest:
        keys = "max_seq_len and max_num_tokens" if limits.max_num_tokens > longest else "max_seq_len"
        fix = f"{longest:,} tokens would fit: set {keys} to that, and build {'the engine ' * is_engine}again"
    model.error(model.folder / str(version), problem, fix)
