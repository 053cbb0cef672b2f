"""Find, with no server, the faults in a repository that a Triton server would find."""

from tritonpack.repository.check.report import Finding, Report
from tritonpack.repository.check.run import check_repository

__all__ = ["Finding", "Report", "check_repository"]
