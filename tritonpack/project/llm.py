"""The keys of `[models.NAME.llm]`."""

from tritonpack.records import Settings


class Llm(Settings):
    pass
