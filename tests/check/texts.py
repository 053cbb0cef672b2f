"""Texts at the edges of what Triton's parser reads."""


def tag(literal):
    return b'metric_tags { key: "k" value: ' + literal + b" }"


def share(number):
    return b"sequence_batching { direct { minimum_slot_utilization: " + number + b" } }"


ACCEPTED = [
    b"max_batch_size: 4\r\n",
    b"# a lone carriage return ends no comment\rbogus: 1\n",
    b"# caf\xe9 \x01\x1a\n",
    b"max_batch_size:\v\f0x10;",
    b"max_batch_size: 0 max_batch_size: 010,",
    b"dynamic_batching: <> input []",
    b'input { name: "a" data_type: 11 dims: [- 1] dims: 2 }',
    b"response_cache { enable: 0x0 }",
    b"parameters {} parameters {}",
    tag(b'"caf\xe9"'),
    tag(b"\"a\" 'b'"),
    tag(rb'"\?\a\u00e9\U0001F600\ud83d\ude00\101\501\x41"'),
    *map(share, [b".5f", b"1.", b"1e-1", b"NaN"]),
]
REFUSED = {
    b"\xef\xbb\xbfmax_batch_size: 4": "byte-order mark",
    "max_batch_size: 4".encode("utf-16"): "UTF-16",
    "max_batch_size:\u00a04".encode(): "no-break space",
    "max_batch_size: 4\u200b".encode(): "zero width space",
    "name: \u201cm\u201d".encode(): "left double quotation mark",
    "input { dims: \u20131 }".encode(): "en dash",
    b"max_batch_size:\xa04": "0xA0 is not UTF-8",
    b"max_batch_size: 4\x1a": "U+001A",
    b"# a\0b": "NUL",
    b"// a comment": "start comments with #",
    b"max_batch_size: 4 max_batch_size: 4": "written twice",
    b"dynamic_batching {} dynamic_batching {}": "written twice",
    b'parameters { key: "" key: "b" }': "written twice",
    b"dynamic_batching {} sequence_batching {}": "exclude each other",
    b"max_batch_size: +4": "a whole number",
    b"max_batch_size: 1_0": "a whole number",
    b"max_batch_size: 08": "a whole number",
    b"max_batch_size: 4.0": "a whole number",
    b'max_batch_size: "4"': "no quotes",
    b"max_batch_size: 2147483648": "to 2147483647",
    b"max_batch_size: " + b"9" * 5000: "a whole number",
    b"max_batch_size: [4]": "a whole number",
    b"max_batch_size = 4": "a colon",
    b"maxBatchSize: 4": 'did you mean "max_batch_size"',
    b"dynamic_batching { max_queue_delay_microseconds: -0 }": "from 0",
    b"response_cache { enable: FALSE }": "true or false",
    b"input { dims: [1,] }": "ends with a comma",
    b"input [{} {}]": "a comma or ]",
    b"input { data_type: FP32 }": 'did you mean "TYPE_FP32"',
    b'input { data_type: "TYPE_FP32" }': "no quotes",
    b"input { output {} }": "close the block of input",
    b"dynamic_batching {": "never closed",
    b"dynamic_batching <}": "the name of a field",
    b"optimization {" * 5000: "no field",
    b"unknown " + b"{" * 5000: "no field",
    b'{"name": "m"}': "not JSON",
    b"name: m": "a string in quotes",
    tag(rb'"C:\models"'): "backslash twice",
    tag(b'"a\nb"'): "not closed",
    **dict.fromkeys(map(share, [b"0x1", b"01", b"1e"]), "a number"),
}
