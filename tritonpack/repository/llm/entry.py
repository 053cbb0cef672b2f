"""The `model.py` that tritonpack puts in front of NVIDIA's. It runs in Triton, where tritonpack is absent.

NVIDIA's code wants absolute paths, but Triton copies a model from S3 to a new temporary folder at each load,
and a store renumbers versions. So paths are written as `@version/NAME`, and completed here.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # read when the hub's library is imported

import nvidia_model  # type: ignore[import-not-found]

_FOLDER = Path(__file__).absolute().parent
_PREFIX = "@version/"


def _completed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _completed(inner) for key, inner in value.items()}
    if isinstance(value, str) and value.startswith(_PREFIX):
        return str(_FOLDER / value.removeprefix(_PREFIX))
    return value


class TritonPythonModel(nvidia_model.TritonPythonModel):  # type: ignore[misc]
    def initialize(self, args: dict[str, str]) -> None:
        args = {**args, "model_config": json.dumps(_completed(json.loads(args["model_config"])))}
        if not (_FOLDER / "model.yaml").is_file():
            super().initialize(args)
            return
        import yaml

        # Not beside the original: the folder may be read-only, and a polling server would see a change.
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as copy:
            yaml.safe_dump(_completed(yaml.safe_load((_FOLDER / "model.yaml").read_bytes())), copy)
            copy.flush()
            os.environ["LLM_CONFIG_PATH"] = copy.name
            super().initialize(args)
