"""Run NVIDIA's perf_analyzer, the independent judge in the benchmarks of bench and tune."""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tritonpack.endpoint.load.results import Point


def add_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--perf-analyzer", default="perf_analyzer", help="its path, if it is not on PATH")


def find(name: str) -> str:
    return shutil.which(name) or sys.exit(
        f"{name} was not found: pip install perf-analyzer, or give --perf-analyzer"
    )


def measure(program: str, address: str, model: str, concurrency: int, *flags: str) -> Point:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.csv"
        command = [program, "-m", model, "-u", address.removeprefix("http://"), "-f", report]
        command += ["-i", "http" if address.startswith("http://") else "grpc"]
        command += ["--concurrency-range", str(concurrency), *flags]
        run = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if not report.is_file():
            sys.exit(
                f"perf_analyzer gave no result (status {run.returncode}):\n{run.stdout[-2000:]}{run.stderr[-2000:]}"
            )
        row = next(csv.DictReader(report.read_text().splitlines()))
    latencies = {f"p{rank}_ms": int(row[f"p{rank} latency"]) / 1000 for rank in (50, 95, 99)}
    return Point(concurrency=concurrency, throughput=float(row["Inferences/Second"]), **latencies)
