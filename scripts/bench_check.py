"""Whole-process time and peak memory of `tritonpack check` on 200 models, and on models of 2 and 5 GB.

The weights are holes in sparse files, so the run takes little disk. `check` never reads them.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTH = 64
CONFIG = f"""backend: "onnxruntime"
max_batch_size: 32
input [ {{ name: "x" data_type: TYPE_FP32 dims: [ {WIDTH} ] }} ]
output [ {{ name: "y" data_type: TYPE_FP32 dims: [ {WIDTH} ] }} ]
dynamic_batching {{}}
instance_group [ {{ count: 2 }} ]
"""
LAYERS = 200
CASES = {"many": "200 models of 400 nodes", "external": "5 GB, external weights", "inline": "2 GB, one file"}


def write_model(folder: Path, layer_bytes: int, *, external: bool = False) -> None:
    """A chain of LAYERS lookups, each in a table of its own."""
    from onnx import TensorProto, helper

    names = ["x", *(f"hidden{layer}" for layer in range(1, LAYERS)), "y"]
    nodes, tables = [], []
    for layer in range(LAYERS):
        nodes.append(helper.make_node("Gather", [f"table{layer}", "row"], [f"bias{layer}"]))
        nodes.append(helper.make_node("Add", [names[layer], f"bias{layer}"], [names[layer + 1]]))
        dims = [layer_bytes // (4 * WIDTH), WIDTH]
        tables.append(TensorProto(name=f"table{layer}", data_type=TensorProto.FLOAT, dims=dims))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH]) for name in "xy")
    graph = helper.make_graph(
        nodes, "chain", [x], [y], [helper.make_tensor("row", TensorProto.INT64, [], [0])]
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])

    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(CONFIG)
    path = folder / "1" / "model.onnx"
    if not external:
        write_with_holes(
            path, model.SerializeToString(), [t.SerializeToString() for t in tables], layer_bytes
        )
        return
    for layer, table in enumerate(tables):
        table.data_location = TensorProto.EXTERNAL
        for key, value in {
            "location": "weights",
            "offset": layer * layer_bytes,
            "length": layer_bytes,
        }.items():
            table.external_data.add(key=key, value=str(value))
    model.graph.initializer.extend(tables)
    path.write_bytes(model.SerializeToString())
    with path.with_name("weights").open("wb") as weights:
        weights.truncate(LAYERS * layer_bytes)


def write_with_holes(path: Path, model: bytes, tables: list[bytes], size: int) -> None:
    """Protobuf merges messages written one after another: append `graph { initializer { raw_data } }`."""
    with path.open("wb") as file:
        file.write(model)
        for table in tables:
            head = table + field_head(9, size)
            for field in (5, 7):
                head = field_head(field, len(head) + size) + head
            file.write(head)
            file.seek(size, os.SEEK_CUR)
        file.truncate()


def field_head(number: int, length: int) -> bytes:
    groups = [length >> shift & 0x7F for shift in range(0, length.bit_length(), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def write_cases(root: Path) -> None:
    for number in range(200):
        write_model(root / "many" / f"model{number}", 4 * WIDTH)
    write_model(root / "external" / "model", 25 * 2**20, external=True)
    write_model(root / "inline" / "model", 10 * 2**20)


def measure(repository: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of one run."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tritonpack", "check", repository], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"check refused {repository}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="the median of this many is printed")
    runs = max(parser.parse_args().runs, 1)
    with tempfile.TemporaryDirectory() as scratch:
        # A child starts with its parent's peak memory, so this process must not import onnx.
        writer = multiprocessing.Process(target=write_cases, args=[Path(scratch)])
        writer.start()
        writer.join()
        print("| Repository | Wall time | CPU time | Peak memory |\n|---|---|---|---|")
        for folder, title in CASES.items():
            results = [measure(Path(scratch) / folder) for _ in range(runs)]
            wall, cpu, memory = map(statistics.median, zip(*results, strict=True))
            print(f"| {title} | {wall:.2f} s | {cpu:.2f} s | {memory:.0f} MB |")


if __name__ == "__main__":
    main()
