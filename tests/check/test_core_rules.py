"""Rules that hold whatever the backend."""

import pytest

from tests.check.repositories import entry, x_to_y

BASE = x_to_y(4, [2], [2])


def warmup(data, batch_size=1, name="x"):
    return f'model_warmup {{ batch_size: {batch_size} inputs {{ key: "{name}" value {{ {data} }} }} }}'


def state(initial):
    fields = f'input_name: "s" data_type: TYPE_INT32 dims: 2 initial_state {{ {initial} }}'
    return f"sequence_batching {{ state {{ {fields} }} }}"


ZEROS = "data_type: TYPE_FP32 dims: 2 zero_data: true"
INITIAL = 'name: "i" data_type: TYPE_INT32 dims: 2 zero_data: true'


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('name: "other"', 'the folder is "m"'),
        ('platform: "onnx"', "knows no platform"),
        ('platform: "python"', 'write  backend: "python"'),
        ('backend: "${triton_backend}"', "unfilled template"),
        (entry("input", "z", [0]), "use sizes from 1"),
        (entry("input", "z", []), "has no dims"),
        (entry("input", "z", [2, -1], "reshape { shape: [-1, 2] }"), "different numbers of elements"),
        (entry("input", "z", [1, 3, 8, 8], "format: FORMAT_NCHW"), "needs 3 dims"),
        (entry("input", "z", [1], "is_shape_tensor: true"), "only for TensorRT"),
        (entry("output", "z", [1], 'label_filename: "labels.txt"'), '"labels.txt" is missing'),
        (entry("output", "z", [1], 'label_filename: "../labels.txt"'), "lies outside"),
        ("dynamic_batching { preferred_batch_size: [2, 8] }", "use sizes from 1 to 4"),
        ("dynamic_batching { priority_levels: 2 }", "use a level from 1 to 2"),
        ('batch_output { source_input: "x" }', "crashes the server"),
        ("instance_group { kind: KIND_CPU gpus: 0 }", "takes no gpus"),
        ("sequence_batching {} response_cache { enable: true }", "excludes sequence_batching"),
        (
            'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "$$TRITON_MODEL_DIRECTORY/e" } }',
            '"e" is missing',
        ),
        (warmup(ZEROS, batch_size=5), "the model takes 4"),
        (warmup(ZEROS.replace("dims: 2", "dims: [1, 2]")), "write dims that fit [2]"),
        (warmup(ZEROS.replace("FP32", "FP16")), "write  data_type: TYPE_FP32"),
        (warmup(ZEROS.replace("zero_data: true", "")), "has no data"),
        (warmup(ZEROS.replace("zero_data: true", 'input_data_file: "short"')), "has 7 bytes"),
        (warmup(ZEROS.replace("zero_data: true", 'input_data_file: ""')), "is missing"),
        (state(INITIAL.replace("INT32", "FP32")), "unlike the state"),
        (state(INITIAL.replace("dims: 2", "dims: -1")), "write fixed sizes"),
        (state(INITIAL.replace("zero_data: true", 'data_file: "none"')), '"initial_state/none" is missing'),
    ],
)
def test_errors_name_their_line(repo, line, words):
    repo.python(BASE + line)
    repo.write("m/warmup/short", bytes(7))
    repo.finds(("error", "config.pbtxt:4", words))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("dynamic_batching { max_queue_delay_microseconds: 5000 }", "arrives alone waits 5 ms"),
        (warmup(ZEROS, batch_size=0), "Triton skips the warm-up sample"),
        ('backend: "onnx"', 'did you mean "onnxruntime"'),
        ('parameters { key: "dir" value { string_value: "${tokenizer_dir}" } }', "unfilled template"),
        (entry("output", "y", [2]), "listed twice"),
    ],
)
def test_warnings(repo, line, words):
    repo.python(BASE + line)
    repo.finds(("warning", "config.pbtxt:4", words))
    assert repo.check().ok


@pytest.mark.parametrize(
    "line",
    ["dynamic_batching {}", warmup(ZEROS, batch_size=4), state(INITIAL), 'backend: "identity"', 'name: "m"'],
)
def test_no_finding(repo, line):
    repo.python(BASE + line)
    repo.finds()


def test_the_line_is_the_fields_own(repo):
    repo.python(
        'input [\n{ name: "a" data_type: 11 dims: 1 },\n{ name: "b"\n data_type: TYPE_FP32\n dims: 0 }]'
    )
    repo.finds("config.pbtxt:5")


def test_python_code_may_complete_its_config(repo):
    repo.python('input { name: "x" dims: 1 }')
    repo.write("m/1/model.py", "class TritonPythonModel:\n def auto_complete_config(config): ...")
    repo.finds(("unchecked", "has no data_type"))
    repo.finds(("error", "has no data_type"), strict=True)


def test_python_code_that_cannot_serve(repo):
    repo.python(BASE)
    repo.write("m/1/model.py", "class Model: ...")
    repo.finds(("error", "no TritonPythonModel"))
    repo.write("m/1/model.py", "\nclass TritonPythonModel(")
    repo.finds(("warning", "model.py:2"))
