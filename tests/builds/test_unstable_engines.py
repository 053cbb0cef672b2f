"""What a build does about an engine with a race. The plans are real; a stand-in plays the GPU."""

import pytest

from tests.support.building import build_graph, refusal
from tests.support.models import scale
from tritonpack.engine.child import TensorRT
from tritonpack.engine.facts import EngineFacts, Gpu
from tritonpack.engine.request import Repeats

GPU = Gpu(name="stand-in", compute_capability="8.9", memory=2**34)


@pytest.fixture
def engines(monkeypatch, tmp_path):
    """Installs doubling engines, of which those with a number of profiles in `racy` sometimes triple."""

    def install(racy, fits_a_graph=True):
        class StandIn(TensorRT):
            def build(self, request):
                self.profiles, self.signature = request.profiles, super().build(request)
                return self.signature

            def load(self, *_, **__):
                pass

            def facts(self):
                origin = {
                    "builder": self.builder,
                    "tensorrt_version": "1.6",
                    "gpu": GPU,
                    "bindings_from": "engine",
                }
                return EngineFacts(**origin, signature=self.signature, profiles=self.profiles)

            def run(self, inputs):
                return {"y": 2 * inputs["x"]}

            def repeat(self, inputs):
                other = 3 if len(self.profiles) in racy else 2.000001
                return Repeats([self.run(inputs), {"y": other * inputs["x"]}], fits_a_graph)

        monkeypatch.setenv("TRITONPACK_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("tritonpack.workflows.build.onnx_compiler.TensorRT", StandIn)
        monkeypatch.setattr("tritonpack.workflows.build.onnx_compiler.find_gpu", lambda: GPU)

    return install


@pytest.mark.parametrize(
    ("racy", "fits_a_graph", "profiles"), [([], True, 3), ([3], True, 1), ([], False, 3)]
)
def test_varying_answers_cost_the_profiles_and_an_unfit_engine_its_graphs(
    engines, tmp_path, racy, fits_a_graph, profiles
):
    engines(racy, fits_a_graph)
    events = []
    model = build_graph(tmp_path, scale(2), backend="tensorrt-rtx", progress=events.append)
    assert model.manifest(1).parity.outcome == "passed"
    assert (len(model.config.instance_group[0].profile), model.config.optimization.cuda.graphs) == (
        profiles,
        fits_a_graph,
    )
    assert any("varied from run to run" in event.message for event in events) == bool(racy)


def test_an_engine_that_varies_either_way_is_refused(engines, tmp_path):
    engines([1, 3])
    assert "vary from run to run" in refusal(build_graph, tmp_path, scale(2), backend="tensorrt-rtx").problem
    assert not (tmp_path / "repo").exists()
