"""Valid models, and random changes to their configs and folders."""

from google.protobuf.descriptor import FieldDescriptor

from tritonpack.repository.config import format_config, parse_config

MODEL_CODE = """
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        return [triton.InferenceResponse([]) for _ in requests]
"""
TENSORS = """
input [{ name: "a" data_type: TYPE_FP32 dims: [2, -1] reshape { shape: [1, 2, -1] } },
       { name: "b" data_type: TYPE_INT32 dims: [1] optional: true }]
output [{ name: "c" data_type: TYPE_FP32 dims: [2, -1] label_filename: "data" },
        { name: "d" data_type: TYPE_INT32 dims: [1] }]
"""
PLAIN = 'backend: "python" max_batch_size: 4 instance_group { kind: KIND_CPU count: 1 }' + TENSORS
MEMBERS = {
    "member": PLAIN,
    "stream": PLAIN + "model_transaction_policy { decoupled: true }",
    "single": PLAIN.replace("max_batch_size: 4", "").replace("dims: [1]", "dims: [-1, 1]"),
}
ENSEMBLE = """
platform: "ensemble" max_batch_size: 2
input [{ name: "a" data_type: TYPE_FP32 dims: [2, 3] }, { name: "b" data_type: TYPE_INT32 dims: [1] }]
output [{ name: "c" data_type: TYPE_FP32 dims: [2, -1] }, { name: "d" data_type: TYPE_INT32 dims: [1] }]
ensemble_scheduling { step [
  { model_name: "member" model_version: -1 input_map { key: "a" value: "a" }
    output_map [{ key: "c" value: "e" }, { key: "d" value: "d" }] },
  { model_name: "member" model_version: 1 input_map [{ key: "a" value: "e" }, { key: "b" value: "b" }]
    output_map { key: "c" value: "c" } }
] }
"""
CONFIGS = [
    ENSEMBLE,
    ENSEMBLE,
    PLAIN + "version_policy { specific { versions: [1] } }",
    PLAIN
    + """dynamic_batching { preferred_batch_size: [2, 4] preserve_ordering: true priority_levels: 1
        default_priority_level: 1 priority_queue_policy { key: 1 value { default_timeout_microseconds: 5 } } }
    batch_input { kind: BATCH_ELEMENT_COUNT target_name: "e" data_type: TYPE_FP32 source_input: "a" }
    batch_output { target_name: "c" source_input: "a" }""",
    PLAIN
    + """sequence_batching { oldest { max_candidate_sequences: 2 preferred_batch_size: 2 }
        control_input [{ name: "e" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } },
                       { name: "f" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64 } }]
        state { input_name: "g" output_name: "h" data_type: TYPE_INT32 dims: [-1] } }""",
    PLAIN
    + """model_warmup { name: "w" batch_size: 2 inputs [
        { key: "a" value { data_type: TYPE_FP32 dims: [2, 2] input_data_file: "data" } },
        { key: "b" value { data_type: TYPE_INT32 dims: [1] zero_data: true } }] }""",
]

# What these do depends on the server's release, its plugins or its GPUs.
SERVER_FIELDS = {
    *("model_metrics", "max_inflight_requests", "model_repository_agents", "runtime", "model_namespace"),
    *("backend", "default_model_filename", "cc_model_filenames", "use_growable_memory"),
}
# A bad initial state, or a folder given as a data file, can crash the server.
UNTOUCHED_FIELDS = {*SERVER_FIELDS, "initial_state", "input_data_file"}
WORDS = {
    "model_name": ["", "nobody", *MEMBERS, *MEMBERS],
    "platform": ["", "ensemble", "onnxruntime_onnx", "odd"],
}
NAMES = ["", "a", "b", "c", "d", "e", "data"]
NUMBERS = [-2, -1, -1, 0, 1, 1, 2, 2, 3, 4, 5]
SCRAPS = [*(bytes([byte]) for byte in b"{}[]<>:,;\"'#-+.\\\n\r\t 0_"), "\u00a0".encode(), b"\xef\xbb\xbf"]
# Where a version has no model.py, the Python backend hangs, so "2.tmp" comes only with "2".
VERSION_FOLDERS = [[], ["0"], ["01"], ["v2"], ["2"], ["2", "2.tmp"], ["1", "2"], ["1", "01"], ["2", "10"]]


def mutated_config(random):
    config = parse_config(random.choice(CONFIGS).encode(), "a valid config")
    for _ in range(random.choice([1, 1, 2, 3])):
        _mutate(random, random.choice(list(_messages(config))))
    text = format_config(config)
    if random.random() < 0.15:
        at = random.randrange(len(text.partition(b"backend:")[0]) + 1)
        text = text[:at] + random.choice([b"", *SCRAPS]) + text[at + random.randrange(2) :]
    return text


def version_folders(random):
    return ["1"] if random.random() < 0.85 else random.choice(VERSION_FOLDERS)


def write_model(folder, config, versions=("1",)):
    files = {
        "config.pbtxt": config,
        "data": b"label\n",
        "warmup/data": bytes(16),
    }
    files |= {f"{version}/model.py": MODEL_CODE.encode() for version in versions}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if _is_map(field):
            children = [value[key] for key in sorted(value) if not isinstance(value[key], str)]
        else:
            children = [] if field.message_type is None else value if field.is_repeated else [value]
        for child in children:
            yield from _messages(child)


def _mutate(random, message):
    fields = [*message.DESCRIPTOR.fields, *(field for field, _ in message.ListFields())]
    field = random.choice([field for field in fields if field.name not in UNTOUCHED_FIELDS] or [None])
    if field is None:
        return
    held = getattr(message, field.name)
    if random.random() < 0.2:
        message.ClearField(field.name)
    elif _is_map(field):
        _mutate_map(random, held, *field.message_type.fields)
    elif field.is_repeated:
        _mutate_list(random, held, field)
    elif field.message_type:
        getattr(message, field.name).SetInParent()
        _mutate(random, held)
    else:
        setattr(message, field.name, _value(random, field))


def _mutate_map(random, held, key_field, value_field):
    key = _value(random, key_field)
    if held and random.random() < 0.3:
        del held[random.choice(sorted(held))]
    elif value_field.message_type:
        _mutate(random, held[key])
    else:
        held[key] = _value(random, value_field)


def _mutate_list(random, held, field):
    if held and random.random() < 0.4:
        del held[random.randrange(len(held))]
        if field.message_type or random.random() < 0.3:
            return
    if not field.message_type:
        held.insert(random.randint(0, len(held)), _value(random, field))
        return
    added = held.add()
    added.CopyFrom(random.choice(held))
    _mutate(random, added)


def _value(random, field):
    if field.enum_type:
        return random.choice([value.number for value in field.enum_type.values if value.name != "KIND_GPU"])
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        return random.choice(WORDS.get(field.name, NAMES))
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return random.random() < 0.7
    unsigned = field.cpp_type in (FieldDescriptor.CPPTYPE_UINT32, FieldDescriptor.CPPTYPE_UINT64)
    return abs(random.choice(NUMBERS)) if unsigned else random.choice(NUMBERS)
