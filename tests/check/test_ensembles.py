import pytest

from tests.check.repositories import entry, x_to_y
from tritonpack.repository.config import parse_config

MEMBER = x_to_y(8, [4], [4])
DECOUPLED = MEMBER + "model_transaction_policy { decoupled: true }"


def step(name, source="x", target="y", version=-1, own=("x", "y")):
    maps = f'input_map {{ key: "{own[0]}" value: "{source}" }} '
    maps += f'output_map {{ key: "{own[1]}" value: "{target}" }}'
    return f'step {{ model_name: "{name}" model_version: {version} {maps} }}\n'


def ensemble(repo, *steps, tensors=MEMBER, name="all"):
    """The steps start on line 5."""
    repo.write(
        f"{name}/config.pbtxt",
        tensors + 'platform: "ensemble" ensemble_scheduling {\n' + "".join(steps) + "}",
    )
    repo.write(f"{name}/1/placeholder")


@pytest.fixture(autouse=True)
def _member(repo):
    repo.python(MEMBER, name="member")


def test_members_of_every_kind(repo):
    repo.onnx("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }", "", name="guessed")
    repo.python(x_to_y(0, [-1, 4], [-1, 4]), name="unbatched")
    ensemble(repo, step("member", version=1), name="inner")
    steps = step("unbatched", "b", "y"), step("inner", "x", "a"), step("guessed", "a", "b")
    ensemble(repo, *steps, tensors=x_to_y(4, [4], [4]))
    repo.finds()
    repo.finds(inside="all")
    ensemble(repo, *steps)
    repo.finds('"guessed" takes at most 4')


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([step("membre")], [('did you mean "member"', ":5")]),
        ([step("member", version=2)], ["serves only 1"]),
        ([step("member", version=0)], ["what no model_version means"]),
        ([step("member", own=("in", "y"))], ['has no input "in"', 'does not feed input "x"']),
        ([step("member", own=("x", "out"))], ['has no output "out"']),
        ([step("member"), step("member")], [("written by two outputs", ":6")]),
        ([step("member"), step("member", "x", "spare")], ['"spare" is written but never used']),
        ([step("member", "x", "temp"), step("member", "tmp")], ["never used", 'did you mean "temp"']),
        ([step("member"), step("member", "a", "b"), step("member", "b", "a")], ["in a loop"]),
        ([step("all")], ["holds itself"]),
        ([], ["has no step"]),
    ],
)
def test_wiring(repo, steps, expected):
    ensemble(repo, *steps)
    repo.finds(*expected)


def test_types_and_dims_must_agree(repo):
    ensemble(repo, step("member"), tensors=x_to_y(8, [4], [5]).replace("FP32", "INT8", 1))
    repo.finds("TYPE_INT8 as the ensemble's input", "[-1, 5] as the ensemble's output")


def test_streams_do_not_join_even_from_an_inner_ensemble(repo):
    repo.python(DECOUPLED, name="stream")
    ensemble(repo, step("stream"), name="inner")
    ensemble(repo, step("inner"), step("member", "x", "z"), tensors=MEMBER + entry("output", "z", [4]))
    repo.finds("different decoupled models")


def test_members_that_are_already_published(repo):
    remote = parse_config((MEMBER + "version_policy { specific { versions: 7 } }").encode(), "store")
    ensemble(repo, step("remote", version=7))
    repo.finds('no model "remote"')
    repo.finds(known_models={"remote": remote})
    ensemble(repo, step("remote", version=6))
    repo.finds("serves only 7", known_models={"remote": remote})
    ensemble(repo, step("member", version=1))
    repo.finds(known_models={"member": remote})


def test_one_ensemble_folder_reports_only_that_a_member_is_broken(repo):
    ensemble(repo, step("member"))
    repo.python("nonsense", name="member")
    repo.python("nonsense", name="unrelated")
    repo.finds(('"member" has faults', "tritonpack check"), inside="all")


def test_a_lone_config_cannot_be_compared_with_its_members(repo):
    ensemble(repo, step("elsewhere"))
    repo.finds("unchecked", inside="all", config_only=True)
