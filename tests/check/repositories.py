"""Small repositories, and a short way to say what `check` must find in them."""

from tests.check.mutations import MODEL_CODE
from tests.support.models import write_model
from tritonpack.engine.facts import EngineFacts, ShapeRange
from tritonpack.model.signature import Signature, Tensor
from tritonpack.repository.check import check_repository
from tritonpack.repository.manifest import MANIFEST, FileDigest, Manifest, Parity

PLAN = b"ftrt" + bytes(60)


def entry(role, name, dims, extra="", dtype="FP32"):
    return f'{role} {{ name: "{name}" data_type: TYPE_{dtype} dims: {dims} {extra} }}\n'


def x_to_y(limit, x, y, extra=""):
    """max_batch_size on line 1, the input on line 2, the output on line 3."""
    return f"max_batch_size: {limit}\n" + entry("input", "x", x) + entry("output", "y", y) + extra


def tensor(name, *shape, dtype="FP32", **flags):
    return Tensor(name=name, dtype=dtype, shape=shape, **flags)


def engine(inputs, outputs, *profiles, builder="tensorrt"):
    """Each profile gives a smallest and a largest shape by input."""
    return EngineFacts(
        builder=builder,
        tensorrt_version="10.13.0",
        gpu=None,
        bindings_from="engine",
        signature=Signature(inputs=inputs, outputs=outputs),
        profiles=[
            {name: ShapeRange(min=low, opt=high, max=high) for name, (low, high) in profile.items()}
            for profile in profiles
        ],
    )


class Repository:
    def __init__(self, path):
        self.path = path
        path.mkdir()

    def write(self, name, content=b""):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def python(self, config="", name="m", version=1):
        self.write(f"{name}/config.pbtxt", config)
        self.write(f"{name}/{version}/model.py", MODEL_CODE)

    def onnx(self, graph, config, name="m", version=1, **header):
        self.write(f"{name}/config.pbtxt", config)
        return write_model(self.path / name / str(version) / "model.onnx", graph, **header)

    def plan(self, facts, config):
        self.write("m/config.pbtxt", config)
        path = self.write("m/1/model.plan", PLAN)
        self.manifest(path, kind=facts.builder, plans={path.name: facts})
        return path

    def manifest(self, file, **fields):
        manifest = Manifest(
            tritonpack="0",
            inputs_digest="0",
            parity=Parity(outcome="not run", detail=""),
            files={file.name: FileDigest(size=file.stat().st_size, blake3="0")},
            **fields,
        )
        file.with_name(MANIFEST).write_bytes(manifest.dump())

    def check(self, inside="", **options):
        return check_repository(self.path / inside, **options)

    def finds(self, *expected, inside="", **options):
        """Assert that the findings are exactly these, in order. Each is a part of the text, or several."""
        found = [str(finding) for finding in self.check(inside, **options).findings]
        assert len(found) == len(expected), "\n".join(found)
        for text, parts in zip(found, expected, strict=True):
            for part in [parts] if isinstance(parts, str) else parts:
                assert part in text, text
