"""Build every model that the onnx package holds or can generate, and count what becomes of them.

Each must give a repository that passes `check`, or a refusal. Anything else is printed, and the exit code is 1.
"""

import argparse
import os
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.backend.test.case.node import collect_testcases

import tritonpack


def stored_models() -> Iterator[tuple[str, Path]]:
    for path in sorted((Path(onnx.__file__).parent / "backend" / "test" / "data").rglob("*.onnx")):
        yield path.parent.name if path.stem == "model" else path.stem, path


def generated_models(folder: Path) -> Iterator[tuple[str, Path]]:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        onnx.save(case.model, folder / "case.onnx")
        yield case.name, folder / "case.onnx"


def outcome_of(name: str, path: Path, repository: Path, backend: str) -> str:
    try:
        tritonpack.build(path, repository, name=name, backend=backend)
    except tritonpack.TritonpackError as error:
        first = error.each()[0]
        cause = re.sub(r'"[^"]*"|\[.*?\]|\d+|^models\.\S+ ', "", first.problem).split(":")[0]
        return (
            f"refused: {' '.join(cause.split())[:90]}" if first.fix else f"FAULT: no fix for {first.problem}"
        )
    except Exception as error:
        return f"FAULT: {name}: {error!r}"
    return "built" if tritonpack.check(repository / name, strict=True).ok else f"FAULT: {name} fails check"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="onnxruntime")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth model")
    parser.add_argument("--keep", type=Path, help="leave the repository in this folder")
    options = parser.parse_args()
    faults = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRITONPACK_CACHE"] = scratch
        repository = options.keep or Path(scratch) / "repository"
        for title, models in [
            ("test data", stored_models()),
            ("node cases", generated_models(Path(scratch))),
        ]:
            chosen = (model for number, model in enumerate(models) if number % options.every == 0)
            counts = Counter(outcome_of(name, path, repository, options.backend) for name, path in chosen)
            print(
                f"{title}: {counts.total()} models",
                *(f"{n:6} {text}" for text, n in counts.most_common()),
                sep="\n",
            )
            faults += sum(text.startswith("FAULT") for text in counts)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
