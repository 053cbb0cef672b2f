"""Set `--precision auto` beside a plain FP32 build and a plain FP16 one, on this machine's GPU.

A plain build has one profile and no CUDA graph. All are timed by the same code, one after another, without
transfers. The error is the largest difference from onnxruntime's FP32 answers, as a share of their scale.
scripts/export_models.py writes the usual three models.
"""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tritonpack
from tritonpack.model.onnx_file import read_onnx
from tritonpack.repository.layout import ModelFolder

BATCH_SIZES = (1, 8, 32)
PLAIN = {"split_profiles": False, "cuda_graphs": False}
VARIANTS = {"plain": PLAIN, "plain fp16": PLAIN | {"precision": "fp16"}, "auto": {"precision": "auto"}}
TOKENS = {"min": 1, "opt": 128, "max": 128}


def build(source: Path, variant: str, folder: Path, backend: str):
    """A file of the same name with the suffix .npz gives real samples."""
    dims = dict.fromkeys(read_onnx(source).signature.dynamic_dims[1:], TOKENS)
    samples = {"samples": source.with_suffix(".npz")} if source.with_suffix(".npz").is_file() else {}
    result = tritonpack.build(
        source,
        folder / f"{source.stem} {variant}",
        backend=backend,
        dims=dims,
        **samples,
        **VARIANTS[variant],
    )
    (model,) = result.models
    return result.repository / model.name / str(model.version) / "model.plan", model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--backend", default="tensorrt")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(9) as pool:
        os.environ.setdefault("TRITONPACK_CACHE", scratch)
        jobs = [(source, variant) for variant in reversed(VARIANTS) for source in options.models]
        started = time.monotonic()
        built = dict(
            zip(jobs, pool.map(lambda job: build(*job, Path(scratch), options.backend), jobs), strict=True)
        )
        print(f"built side by side in {time.monotonic() - started:.0f} s")
        print("| Model | Build | " + " | ".join(f"Batch {size}, ms" for size in BATCH_SIZES) + " | Error |")
        times = {variant: [] for variant in VARIANTS}
        for source in options.models:
            for variant in VARIANTS:
                plan, model = built[source, variant]
                graphs = ModelFolder(plan.parents[1]).config.optimization.cuda.graphs
                timed = tritonpack.bench_plan(plan, batch_sizes=BATCH_SIZES, cuda_graphs=graphs, seconds=0.15)
                row = [point.p50_ms for point in timed.points if not point.transfers]
                times[variant] += row
                cells = [
                    source.stem,
                    variant,
                    *(f"{ms:.2f}" for ms in row),
                    f"{model.manifest.parity.relative_error:.2%}",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)
        for source in options.models:
            manifest = built[source, "auto"][1].manifest
            print(f"{source.stem}: auto took {manifest.precision} from {manifest.candidates}")
    print(f"{timed.engine.builder} {timed.engine.tensorrt_version} on {timed.engine.gpu.name}")
    for variant in list(VARIANTS)[:-1]:
        gain = statistics.geometric_mean(times[variant]) / statistics.geometric_mean(times["auto"])
        print(f"auto against {variant}: {gain:.2f}x (geometric mean)")


if __name__ == "__main__":
    main()
