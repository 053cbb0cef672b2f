"""Small repositories, and a real Triton to ask."""

import json
import urllib.error
import urllib.request

from tests.support.models import scale, write_model
from tritonpack.files import digest_file
from tritonpack.repository.manifest import MANIFEST, FileDigest, Manifest, Parity

TENSORS = """max_batch_size: 4
input { name: "x" data_type: TYPE_FP32 dims: [4] }
output { name: "y" data_type: TYPE_FP32 dims: [4] }
"""


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def plain_model(repo, name="m", factor=2, version=1, extra=""):
    """A model that multiplies by `factor`."""
    write(repo / name / "config.pbtxt", f'backend: "onnxruntime"\n{TENSORS}{extra}')
    write_model(repo / name / str(version) / "model.onnx", scale(factor))
    return repo / name / str(version)


def built_model(repo, name="m", factor=2, extra="", files=(), **manifest):
    """As `build` leaves it in a fresh checkout: always version 1."""
    folder = plain_model(
        repo, name, factor, extra=f"version_policy {{ specific {{ versions: 1 }} }}\n{extra}"
    )
    for path, content in dict(files).items():
        write(folder / path, content)
    return seal(folder, **{"inputs_digest": f"factor {factor}"} | manifest)


def seal(folder, kind="onnxruntime", **fields):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST]
    files = {
        path.relative_to(folder).as_posix(): FileDigest(size=path.stat().st_size, blake3=digest_file(path))
        for path in paths
    }
    parity = Parity(outcome="not needed", detail="")
    write(folder / MANIFEST, Manifest(tritonpack="0", kind=kind, parity=parity, files=files, **fields).dump())
    return folder


def ensemble(repo, name="pipeline", member="m", version=1):
    step = f'model_name: "{member}" model_version: {version}'
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    config = f'platform: "ensemble"\n{TENSORS}ensemble_scheduling {{ step {{ {step} {maps} }} }}\n'
    write(repo / name / "config.pbtxt", config)
    (repo / name / "1").mkdir(exist_ok=True)
    return repo / name / "1"


def upload(bucket, repo, prefix="models"):
    """As `mc cp -r` would."""
    for path in filter(lambda path: path.is_file(), repo.rglob("*")):
        bucket.client.fput_object(bucket.name, f"{prefix}/{path.relative_to(repo).as_posix()}", str(path))


def contents(bucket, prefix="models/"):
    return {key: bucket.read(key) for key in bucket.keys(prefix)}


def stamps(bucket, prefix=""):
    listing = bucket.client.list_objects(bucket.name, prefix, recursive=True)
    return {item.object_name: item.last_modified for item in listing}


def ask(server, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(f"{server.http_url}/v2/{path}", data, timeout=60) as reply:
            return json.loads(reply.read() or "{}")
    except urllib.error.HTTPError:
        return None


def factor_of(server, model="m"):
    """What the served model multiplies by; None if it does not answer."""
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1, 1, 1, 1]}
    reply = ask(server, f"models/{model}/infer", {"inputs": [tensor]})
    return reply and reply["outputs"][0]["data"][0]


def is_ready(server):
    return ask(server, "health/ready") is not None
