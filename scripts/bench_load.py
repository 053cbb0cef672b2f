"""`tritonpack bench` beside perf_analyzer, on one server: do they agree, and how long does each take?

Both run as whole processes with their default stopping rules. `bench` runs before and after perf_analyzer, and
the mean of the two counts, so that a machine whose speed drifts favours neither.

The model "paced" answers up to 32 requests at each tick of a 5 ms clock, like a GPU that is never left idle, so its
true throughput is known. "waiting" sleeps 4 ms for each batch; how its clients fall into batches depends on their
own timing, so two tools can put it into different states. The others run only if named: "vector" and "image"
(600 KB) compute next to nothing, and "cached" is answered by Triton's core. With those, what each client itself
spends on a request decides much of the figure.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import judge
import onnx

import tritonpack
from tritonpack.cli.output import print_table
from tritonpack.server.triton import LocalTriton

HEADER = '<ir_version: 9, opset_import: ["": 18]> graph'
VECTOR = "(float[batch,16] x) => (float[batch,16] y) { y = Relu(x) }"
IMAGE = "(float[batch,3,224,224] x) => (float[batch,3,1,1] y) { y = GlobalAveragePool(x) }"
MODELS = {
    "vector": (VECTOR, {}),
    "image": (IMAGE, {}),
    "cached": (VECTOR, {"response_cache": {"enable": True}}),
}
SLEEPERS = {"paced": (32, "-time.monotonic() % 0.005"), "waiting": (64, "0.004")}
"""The batch limit, and the seconds that a batch sleeps."""
SLEEPER_CONFIG = """backend: "python"
max_batch_size: LIMIT
input { name: "x" data_type: TYPE_FP32 dims: 16 }
output { name: "y" data_type: TYPE_FP32 dims: 16 }
dynamic_batching {}
instance_group { kind: KIND_CPU }
"""
SLEEPER_CODE = """import time
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        time.sleep(SECONDS)
        outputs = [triton.Tensor("y", request.inputs()[0].as_numpy()) for request in requests]
        return [triton.InferenceResponse([output]) for output in outputs]
"""
CASES = [
    f"{model}:{protocol}:{clients}"
    for model, levels in {"paced": (1, 16, 96), "waiting": (1, 16, 64)}.items()
    for protocol in ("http", "grpc")
    for clients in levels
]
AGREEMENT, TIME_SHARE = 0.10, 1 / 3


def build_models(folder: Path) -> Path:
    for name, (graph, triton) in MODELS.items():
        onnx.save(onnx.parser.parse_model(f"{HEADER} {graph}"), folder / f"{name}.onnx")
        tritonpack.build(folder / f"{name}.onnx", folder / "models", backend="onnxruntime", triton=triton)
    for name, (limit, seconds) in SLEEPERS.items():
        (version := folder / "models" / name / "1").mkdir(parents=True)
        (version.parent / "config.pbtxt").write_text(SLEEPER_CONFIG.replace("LIMIT", str(limit)))
        (version / "model.py").write_text(SLEEPER_CODE.replace("SECONDS", seconds))
    return folder / "models"


def run_bench(address: str, model: str, concurrency: str) -> dict:
    server = [address] if address.startswith("http://") else ["--grpc", address]
    command = [
        sys.executable,
        "-m",
        "tritonpack",
        "bench",
        *server,
        "-m",
        model,
        "--concurrency",
        concurrency,
    ]
    started = time.monotonic()
    run = subprocess.run([*command, "--json"], capture_output=True, text=True, timeout=300)
    if run.returncode:
        sys.exit(run.stderr)
    return json.loads(run.stdout)["points"][0] | {"wall": time.monotonic() - started}


def compare(program: str, server: LocalTriton, case: str) -> dict:
    model, protocol, concurrency = case.split(":")
    address = server.http_url if protocol == "http" else server.grpc_address
    runs = [run_bench(address, model, concurrency)]
    started = time.monotonic()
    # Unbounded, it takes up to a minute on a point that will not settle; a bound can only flatter its time.
    theirs = judge.measure(program, address, model, int(concurrency), "--stability-percentage", "999")
    seconds = time.monotonic() - started
    runs.append(run_bench(address, model, concurrency))
    ours = {key: mean(run[key] for run in runs) for key in ("throughput", "p95_ms", "wall", "client_cpu")}
    return {
        "case": case,
        "throughput": (ours["throughput"], theirs.throughput),
        "p95": (ours["p95_ms"], theirs.p95_ms),
        "seconds": (ours["wall"], seconds),
        "cpu": 1e6 * ours["client_cpu"] / ours["throughput"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:PROTOCOL:CONCURRENCY")
    judge.add_flag(parser)
    arguments = parser.parse_args()
    program = judge.find(arguments.perf_analyzer)
    cache = ["--cache-config=local,size=16777216"]
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalTriton(build_models(Path(folder)), arguments=cache) as server,
    ):
        results = [compare(program, server, case) for case in arguments.cases]

    def pair(ours: float, theirs: float, digits: int) -> str:
        return f"{ours:,.{digits}f} / {theirs:,.{digits}f} ({ours / theirs - 1:+.0%})"

    print("Each pair is tritonpack / perf_analyzer.")
    print_table(
        ["case", "infer/s", "p95 ms", "seconds", "our cpu us/request"],
        (
            [
                one["case"],
                pair(*one["throughput"], 0),
                pair(*one["p95"], 2),
                pair(*one["seconds"], 1),
                round(one["cpu"]),
            ]
            for one in results
        ),
    )
    gap = max(abs(one[key][0] / one[key][1] - 1) for one in results for key in ("throughput", "p95"))
    ours, theirs = (sum(one["seconds"][side] for one in results) for side in (0, 1))
    print(
        f"Largest gap: {gap:.1%} (goal: {AGREEMENT:.0%}). Time: {ours / theirs:.0%} (goal: {TIME_SHARE:.0%})."
    )
    return int(gap > AGREEMENT or ours / theirs > TIME_SHARE)


if __name__ == "__main__":
    sys.exit(main())
