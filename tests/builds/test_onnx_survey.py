"""The models that come with onnx. `scripts/survey_onnx.py` goes through all of them."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx

import tritonpack
from tests.support.building import details, serving, smoke
from tests.support.servers import ROOT

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"


def test_a_sample_of_the_test_data_is_served_and_answers_like_its_source(tmp_path):
    sources = {path.parent.name: path for path in sorted(DATA.glob("simple/*/model.onnx"))[::2]}
    sources |= {name: DATA / "light" / f"light_{name}.onnx" for name in ("squeezenet", "shufflenet")}
    for name, source in sources.items():
        with suppress(tritonpack.TritonpackError):
            tritonpack.build(source, tmp_path, name=name, backend="onnxruntime")
    with serving(tmp_path) as server:
        report = smoke(server, repo=tmp_path)
    assert report.ok, report.failures
    assert sum("answers match" in detail for detail in details(report).values()) >= 2 * 7


def test_a_sample_of_all_is_built_or_refused_with_a_fix():
    result = subprocess.run(
        [sys.executable, ROOT / "scripts" / "survey_onnx.py", "--every=17"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert " built\n" in result.stdout
