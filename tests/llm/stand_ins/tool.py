"""Stands in for quantize.py and trtllm-build: notes its arguments, and writes the config that they imply."""

import json
import os
import sys
from pathlib import Path

flags = dict(zip(sys.argv[1::2], sys.argv[2::2], strict=True))
with Path(os.environ["TOOL_LOG"]).open("a") as log:
    log.write(json.dumps(sys.argv) + "\n")
output = Path(flags["--output_dir"])
output.mkdir()
config = json.loads(Path(flags.get("--model_dir") or flags["--checkpoint_dir"], "config.json").read_text())
if "--checkpoint_dir" in flags:
    sizes = {key[2:]: int(value) for key, value in flags.items() if key.startswith("--max_")}
    config = {"version": "1.2.1", "pretrained_config": config, "build_config": sizes}
    (output / "rank0.engine").write_text("[1]")
(output / "config.json").write_text(json.dumps(config))
if "--checkpoint_dir" in flags and os.environ.get("TOOL_FAILS"):
    sys.exit("CUDA out of memory")
