"""A project with one target, its servers, and the traffic that they get."""

import json
import threading
import time
from contextlib import ExitStack, contextmanager

import numpy as np

import tritonpack
from tests.support.building import python_model
from tests.support.models import scale, write_model
from tests.support.servers import free_port
from tritonpack.endpoint.connection import Connection
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.server.triton import LocalTriton

FOUR_FLOATS = "max_batch_size: 32\n" + "".join(
    f'{side} [{{ name: "{name}" data_type: TYPE_FP32 dims: [4] }}]\n'
    for side, name in [("input", "x"), ("output", "y")]
)
MULTIPLY = """
class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("y", {} * one.inputs()[0].as_numpy())]) for one in requests]
"""
ONES = {"x": np.ones((1, 4), np.float32)}


class Site(ExitStack):
    """The model "scale" multiplies by a factor. Each kind of release replaces it."""

    def __init__(self, folder, store):
        super().__init__()
        self.folder, self.store = folder, store
        self.servers, self.models, self.target = [], {}, {"timeout": 60}
        self.ports = {"http_port": free_port(), "grpc_port": free_port()}

    def good(self, factor, name="scale"):
        write_model(self.folder / f"{name}.onnx", scale(factor))
        return self.define(name, source=f"{name}.onnx", backend="onnxruntime")

    def unloadable(self, name="scale"):
        folder = python_model(
            self.folder / f"unloadable_{name}",
            FOUR_FLOATS,
            MULTIPLY.format(1) + "raise OSError('libcudnn is missing')",
        )
        return self.define(name, source=folder.name)

    def wrong(self):
        """It should multiply by 5."""
        python_model(self.folder / "wrong", FOUR_FLOATS, MULTIPLY.format(50))
        np.savez(self.folder / "in.npz", **ONES)
        np.savez(self.folder / "out.npz", y=5 * ONES["x"])
        return self.define("scale", source="wrong", samples="in.npz", expected="out.npz")

    def define(self, name, **keys):
        self.models[name] = keys
        return self.configure()

    def configure(self, **target):
        self.target |= target
        tables = {f"models.{name}": keys for name, keys in self.models.items()}
        tables["targets.prod"] = {"store": self.store, **self.target}
        lines = [
            line
            for name, keys in tables.items()
            for line in (f"[{name}]", *(f"{k} = {toml(v)}" for k, v in keys.items()))
        ]
        (self.folder / "tritonpack.toml").write_text("\n".join(lines))
        return self

    def publish(self):
        return tritonpack.publish(tritonpack.build(project_dir=self.folder).repository, self.store)

    def start(self, roll, replicas=1):
        mode = {"load": "explicit", "poll": "poll"}[roll]
        self.servers = [
            self.enter_context(LocalTriton(self.store, control_mode=mode, poll_seconds=1))
            for _ in range(replicas)
        ]
        return self.configure(
            roll=roll,
            http=[one.http_url for one in self.servers],
            grpc=[one.grpc_address for one in self.servers],
        )

    def restart_server(self):
        """As a managed host does: on the same ports, in no control mode, going on past a model that fails."""
        for server in self.servers:
            server.close()
        self.servers = [
            self.enter_context(LocalTriton(self.store, arguments=["--exit-on-error=false"], **self.ports))
        ]

    def run(self, verb, *arguments, **options):
        return getattr(tritonpack, verb)(*arguments, "prod", project_dir=self.folder, **options)

    def factors(self, model="scale"):
        """What each replica multiplies by, once it is known to be ready."""
        found = []
        for server in self.servers:
            with HttpClient(server.http_url, Connection()) as client:
                assert client.is_ready()
                found.append(client.infer(model, ONES).outputs["y"].max())
        return found

    def outcomes(self):
        return [(one.verb, one.outcome) for one in reversed(tritonpack.history(self.store).releases)]

    @contextmanager
    def traffic(self, model="scale"):
        """Gives the factors that clients saw, by time, and asserts that no request failed."""
        seen, failures, stop = {}, [], threading.Event()

        def send(url):
            with HttpClient(url, Connection()) as client:
                while not stop.wait(0.01):
                    try:
                        seen[time.perf_counter()] = client.infer(model, ONES).outputs["y"].max()
                    except EndpointError as error:
                        failures.append(error)

        threads = [threading.Thread(target=send, args=[server.http_url]) for server in self.servers]
        for thread in threads:
            thread.start()
        try:
            yield seen
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        assert seen
        assert not failures


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(inner)}" for key, inner in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)
