import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from tests.check.mutations import CONFIGS
from tests.check.texts import ACCEPTED, REFUSED, tag
from tritonpack import TritonpackError
from tritonpack.repository.config import format_config, parse_config, schema


@pytest.mark.parametrize("text", ACCEPTED, ids=range(len(ACCEPTED)))
def test_accepted_text_survives_being_written_again(text):
    written = format_config(parse_config(text, "config"))
    assert format_config(parse_config(written, "config")) == written


@pytest.mark.parametrize(("text", "cause"), REFUSED.items(), ids=REFUSED.values())
def test_refusal_names_the_cause(text, cause):
    with pytest.raises(TritonpackError) as caught:
        parse_config(text, "config")
    assert cause in str(caught.value)
    assert caught.value.each()[0].where == "config:1"


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_values_are_those_of_protobufs_own_parser(text):
    assert parse_config(text.encode(), "config") == text_format.Parse(text, schema.ModelConfig())


def test_escapes():
    config = parse_config(tag(rb'"\u00e9\U0001F600\ud83d\ude00\101\x41\303\251\n\\" "\""'), "config")
    assert config.metric_tags["k"] == '\u00e9\U0001f600\U0001f600AA\u00e9\n\\"'


@given(st.text())
def test_any_name_is_read_back(name):
    config = schema.ModelConfig(input=[{"name": name}])
    assert parse_config(format_config(config), "config") == config


@given(st.sampled_from(CONFIGS), st.integers(0, 600), st.integers(0, 40), st.binary(max_size=4))
def test_damaged_text_parses_or_gives_a_line(text, start, length, filling):
    content = text.encode()[:start] + filling + text.encode()[start + length :]
    try:
        parse_config(content, "config")
        faults = []
    except TritonpackError as error:
        faults = error.each()
    assert all(1 <= fault.line <= content.count(b"\n") + 1 and fault.fix for fault in faults)


def test_faults_of_the_text_come_together(repo):
    repo.python(
        "# a template\r\n"
        "max_batch_size: ${triton_max_batch_size}\r\n"
        "dynamic_bathcing { preferred_batch_size: [ 4 ] }\r\n"
        "instance_group [{ count: ${count} kind: GPU }]\r\n"
    )
    repo.finds(
        ("${triton_max_batch_size} is an unfilled template", "config.pbtxt:2"),
        ('did you mean "dynamic_batching"', "config.pbtxt:3"),
        ("${count} is an unfilled template", "config.pbtxt:4"),
        ('did you mean "KIND_GPU"', "config.pbtxt:4"),
    )


def test_old_mac_line_ends_hide_the_config_in_a_comment(repo):
    repo.python("# licence\rmax_batch_size: 8\r")
    repo.finds(("warning", "carriage return"))


def test_a_huge_file_is_refused_unread(repo):
    repo.python(" " * 5_000_000)
    repo.finds("the limit is")
