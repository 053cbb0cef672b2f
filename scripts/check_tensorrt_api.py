"""Type-check the code that calls TensorRT against the real bindings of each supported version.

The bindings are small, and import without a GPU once placeholder libraries satisfy the linker. That proves
names and signatures, not behaviour. The stubs made from them are NVIDIA's, so they are never committed.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tritonpack.server.installation import find_installation

ROOT = Path(__file__).parents[1]
VERSIONS = ("10.13", "11.4")
ADAPTER = "tritonpack/engine/native"
LIBRARIES = ("nvinfer", "nvinfer_plugin", "nvonnxparser")
SYMBOLS = [
    *(f"create{name}_INTERNAL" for name in ("InferBuilder", "InferRefitter", "InferRuntime")),
    *(f"create{name}_INTERNAL" for name in ("NvOnnxParser", "NvOnnxParserRefitter")),
    *("getBuilderPluginRegistry", "getPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
]
WRITE_STUBS = """
import ctypes, glob, pybind11_stubgen
for library in glob.glob("lib*.so.*"):
    ctypes.CDLL(f"./{library}")
pybind11_stubgen.main(["tensorrt_bindings.tensorrt", "--ignore-all-errors", "-o", "generated"])
"""
# A call that no version has. If mypy accepts it, the stubs were not used and the check proves nothing.
CANARY = "import tensorrt\n\ntensorrt.Builder(tensorrt.Logger()).build_cuda_engine()\n"


def run(*command: object, folder: Path) -> str:
    result = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if result.returncode and "mypy" not in command:
        sys.exit(result.stdout + result.stderr)
    return result.stdout


def write_stubs(version: str, folder: Path) -> None:
    package = f"tensorrt-cu13-bindings=={version}.*"
    python = find_installation().python  # 3.12, as in NVIDIA's images; TensorRT 10 has no bindings for 3.14
    flags = ["--only-binary=:all:", "--no-deps", "--target=."]
    run(python, "-m", "pip", "install", *flags, package, "pybind11-stubgen>=3.1", folder=folder)
    (folder / "null.c").write_text("".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in SYMBOLS))
    for library in LIBRARIES:
        name = f"lib{library}.so.{version.partition('.')[0]}"
        run("cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name, "null.c", folder=folder)
    run(python, "-c", WRITE_STUBS, folder=folder)
    stub = next(path for path in (folder / "generated").rglob("*.pyi") if "class Builder" in path.read_text())
    text = re.sub(r"\bin:", "in_:", stub.read_text())
    text = re.sub(r"(def add_scale_nd\(self), .*\) ->", r"\1, *arguments) ->", text)
    (folder / "stubs").mkdir()
    (folder / "stubs" / "tensorrt.pyi").write_text(text)


def find_errors(folder: Path) -> list[str]:
    (folder / "canary.py").write_text(CANARY)
    (folder / "mypy.ini").write_text(
        f"[mypy]\nmypy_path = {folder / 'stubs'}\nignore_missing_imports = True\nfollow_imports = silent\n"
        f"check_untyped_defs = True\ncache_dir = {folder / 'cache'}\n[mypy-tensorrt]\nignore_errors = True\n"
    )
    report = run(
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        folder / "mypy.ini",
        ADAPTER,
        folder / "canary.py",
        folder=ROOT,
    )
    if "build_cuda_engine" not in report:
        sys.exit(f"mypy did not use the stubs:\n{report}")
    return [line for line in report.splitlines() if line.startswith(ADAPTER) and ": error:" in line]


def main() -> int:
    failed = False
    for version in VERSIONS:
        with tempfile.TemporaryDirectory() as scratch:
            write_stubs(version, Path(scratch))
            errors = find_errors(Path(scratch))
        print(*errors, f"TensorRT {version}: {len(errors)} mismatches in {ADAPTER}", sep="\n")
        failed |= bool(errors)
    return failed


if __name__ == "__main__":
    sys.exit(main())
