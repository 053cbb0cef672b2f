"""The step that an ensemble's `tokenizer` key adds in front of the others."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.files import digest_file, read_text
from tritonpack.model.dtypes import DATA_TYPES
from tritonpack.model.signature import Signature, Tensor
from tritonpack.progress import Progress
from tritonpack.project.models import Model, Step
from tritonpack.repository.digests import sha256
from tritonpack.repository.generate import generate_config
from tritonpack.repository.manifest import Parity, Source
from tritonpack.repository.served import served_signature
from tritonpack.repository.writer import Draft
from tritonpack.workflows.build import sources
from tritonpack.workflows.build.locations import file_name, sibling
from tritonpack.workflows.build.recipe import Built, Recipe, Run

TEXT = "text"
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_STEP_CODE = Path(__file__).parents[2] / "repository" / "tokenizer_step.py"
_SHORTEST_PADDING = 16
_NO_REAL_LIMIT = 10**6
_MAX_TOKENIZER_BYTES = 2**28


class TokenizerRecipe(Recipe):
    def __init__(self, name: str, ensemble: Model, project: str | None, progress: Progress) -> None:
        location = (ensemble.tokenizer or "").rstrip("/")
        self._location = location if file_name(location).endswith(".json") else f"{location}/tokenizer.json"
        super().__init__(name, Model(source=self._location), project)
        self._steps: tuple[Step, ...] = ensemble.steps
        self.needs = tuple(dict.fromkeys(step.model for step in ensemble.steps))
        self._file = sources.fetch(self._location, progress)
        self._options: dict[str, Any] = {}
        with suppress(TritonpackError):
            self._options = _read_json(
                sources.fetch(sibling(self._location, "tokenizer_config.json"), progress)
            )

    def fingerprint(self) -> object:
        return [
            digest_file(self._file),
            self._options,
            digest_file(_STEP_CODE),
            [step.inputs for step in self._steps],
        ]

    def taken_from(self, built: Mapping[str, Built]) -> object:
        encoder, own_name, outputs = self._find_encoder(built)
        return [
            self._length_range(encoder, own_name),
            [tensor.model_dump(mode="json") for tensor in outputs],
            encoder.config.max_batch_size,
        ]

    def draft(self, built: Mapping[str, Built], progress: Progress) -> Draft:
        encoder, own_name, outputs = self._find_encoder(built)
        shortest, longest = self._length_range(encoder, own_name)
        tokenizer = _read_json(self._file)
        padding = {"ids": self._pad_id(tokenizer), "attention_mask": 0, "type_ids": 0}
        step = {
            "lengths": [
                n for n in (_SHORTEST_PADDING << shift for shift in range(24)) if shortest <= n < longest
            ]
            + [longest],
            "pad_left": self._options.get("padding_side") == "left",
            "outputs": {
                one.name: {
                    "field": _FIELDS[one.name],
                    "dtype": DATA_TYPES[one.dtype].numpy,
                    "padding": padding[_FIELDS[one.name]],
                }
                for one in outputs
            },
        }
        tokenizer["padding"] = None
        side = "Left" if self._options.get("truncation_side") == "left" else "Right"
        tokenizer["truncation"] = {
            "direction": side,
            "max_length": longest,
            "strategy": "LongestFirst",
            "stride": 0,
        }

        text = Tensor(name=TEXT, dtype="BYTES", shape=(*(outputs[0].shape or ())[:1], 1))
        signature = Signature(inputs=(text,), outputs=tuple(outputs))
        config = generate_config(self.name, "python", signature, encoder.config.max_batch_size)
        config.instance_group.add(kind="KIND_CPU", count=1)
        manifest = self.manifest(
            built,
            kind="tokenizer",
            source=Source(name=file_name(self._location), sha256=sha256(self._file)),
            signature=signature,
            batching=f"each request is cut at {longest} tokens and padded to one of {step['lengths']}",
            parity=Parity(outcome="not needed", detail="the tokenizer itself is served"),
        )
        files = {
            "tokenizer.json": json.dumps(tokenizer).encode(),
            "step.json": json.dumps(step, indent=1).encode(),
        }
        return Draft(config, manifest, {"model.py": _STEP_CODE, **files})

    @contextmanager
    def reference(self, built: Mapping[str, Built], progress: Progress) -> Iterator[Run]:
        from tritonpack.repository.tokenizer_step import TextEncoder

        try:
            encoder = TextEncoder(built[self.name].folder / str(built[self.name].version))
        except Exception as error:  # tokenizers before 1.0 raises a bare Exception
            fix = "use the tokenizer.json of a Hugging Face fast tokenizer"
            raise UsageError(f"this tokenizer does not load: {error}", where=self._file, fix=fix) from error
        yield lambda inputs: encoder.encode(inputs[TEXT])

    def _find_encoder(self, built: Mapping[str, Built]) -> tuple[Built, str, list[Tensor]]:
        """The first step that reads `input_ids`, its own name for them, and all that steps read of ours."""
        read: dict[str, tuple[Built, Tensor]] = {}
        for step in self._steps:
            for tensor in served_signature(built[step.model].config).inputs:
                if (name := step.inputs.get(tensor.name, tensor.name)) in _FIELDS:
                    read.setdefault(name, (built[step.model], tensor))
        if "input_ids" not in read or any(len(tensor.dims) != 2 for _, tensor in read.values()):
            problem = f'{self.name}: no step takes "input_ids" of shape [batch, tokens]'
            raise UsageError(
                problem, fix='wire one to it:  { model = "NAME", inputs = { its_input = "input_ids" } }'
            )
        encoder, ids = read["input_ids"]
        return (
            encoder,
            ids.name,
            [tensor.model_copy(update={"name": name}) for name, (_, tensor) in read.items()],
        )

    def _length_range(self, encoder: Built, ids: str) -> tuple[int, int]:
        manifest = encoder.manifest
        if profiles := [profile[ids] for plan in manifest.plans.values() for profile in plan.profiles]:
            return min(one.min[1] for one in profiles), max(one.max[1] for one in profiles)
        inputs = (manifest.signature or served_signature(encoder.config)).inputs
        length = next((tensor.shape or ())[-1] for tensor in inputs if tensor.name == ids)
        if isinstance(length, int):
            return length, length
        ranges: Any = manifest.settings.get("dims", {})
        if length in ranges:
            return ranges[length]["min"], ranges[length]["max"]
        if (limit := self._options.get("model_max_length", _NO_REAL_LIMIT)) < _NO_REAL_LIMIT:
            return 1, int(limit)
        fix = f'give "{encoder.config.name}" a range:  dims.{length} = {{ min = 1, opt = 128, max = 512 }}'
        raise UsageError(f"{self.name}: nothing says how many tokens the model takes", fix=fix)

    def _pad_id(self, tokenizer: dict[str, Any]) -> int:
        token = self._options.get("pad_token") or self._options.get("eos_token")
        content = token.get("content") if isinstance(token, dict) else token
        named = (added["id"] for added in tokenizer.get("added_tokens", []) if added["content"] == content)
        return int(next(named, (tokenizer.get("padding") or {}).get("pad_id", 0)))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, _MAX_TOKENIZER_BYTES)))
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"this is not a tokenizer's JSON: {error}", where=path, fix="download it again"
        ) from error
