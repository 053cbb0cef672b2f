"""What a check found."""

from typing import Literal

from pydantic import computed_field

from tritonpack.errors import TritonpackError, raise_all
from tritonpack.records import Record

Severity = Literal["error", "warning", "unchecked"]


class Finding(Record):
    severity: Severity
    """`error`: Triton refuses it. `warning`: it loads, and hurts. `unchecked`: it cannot be judged here."""
    model: str
    file: str
    line: int | None = None
    problem: str
    fix: str

    def as_error(self) -> TritonpackError:
        problem = f"{self.model}: {self.problem}" if self.model else self.problem
        where = f"{self.file}:{self.line}" if self.line else self.file
        return TritonpackError(problem, where=where, fix=self.fix)

    def __str__(self) -> str:
        return f"{self.severity}: {self.as_error()}"


class Report(Record):
    models: tuple[str, ...] = ()
    """The names of the models that were checked."""
    findings: tuple[Finding, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether Triton would load everything, as far as can be told here."""
        return not self.errors

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def raise_for_errors(self) -> None:
        raise_all([finding.as_error() for finding in self.errors])
