"""The checks of a language model. No reference answer holds across GPUs, so they ask only for new text."""

import re
from collections.abc import Iterable
from itertools import pairwise

from tritonpack.endpoint.client import Client
from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.generation import PROMPT, OpenAiText, Piece, TritonText

TOKENS = 16
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]*>|\[/?[A-Z]+\]")


def check_generation(model: TritonText | OpenAiText) -> str:
    answer = require_answer(model.client, model.generate(PROMPT, TOKENS))
    pieces = [piece for piece in model.stream(PROMPT, TOKENS) if piece.tokens]
    require_answer(model.client, joined(pieces), "the stream")
    return f"generated {answer}; streamed in {len(pieces)} piece{'s' * (len(pieces) != 1)}"


def check_chat(model: OpenAiText) -> str:
    try:
        return f"answered {require_answer(model.client, model.chat(PROMPT, TOKENS))}"
    except EndpointError as error:
        if error.kind == "rejected" and re.search(r"chat.template", error.problem, re.IGNORECASE):
            return "not checked: the model has no chat template"
        raise


def joined(pieces: Iterable[Piece]) -> str:
    """The `llmapi` layout sends all the text so far in each event; the others send only what is new."""
    texts = [piece.text for piece in pieces if piece.text]
    repeats = all(later.startswith(earlier.rstrip("\ufffd")) for earlier, later in pairwise(texts))
    return "".join(texts[-1:] if repeats else texts)


def require_answer(client: Client, text: str, what: str = "the reply", prompt: str = PROMPT) -> str:
    """The start of the text, in quotes. Raises if it is empty, or is the prompt in whole or in part."""
    said, asked = _letters(_SPECIAL_TOKEN.sub("", text)), _letters(prompt)
    quoted = f'"{" ".join(client.connection.redact(text).split())[:60]}"'
    if asked.startswith(said.replace(asked, "")):
        problem = f"{what} only repeats the prompt" if said else f"{what} holds no words"
        fix = "check that the tokenizer belongs to these weights, and read the server's log"
        raise client.failure("wrong answer", f"{problem}: {quoted}", fix=fix)
    return quoted


def _letters(text: str) -> str:
    """A tokenizer may change case and spacing."""
    return re.sub(r"[\W_]", "", text.casefold())
