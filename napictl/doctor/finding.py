"""What a check reports."""

from typing import Literal, NamedTuple

from napictl.core.commands import Fix

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
# The ids of the findings that say whether suspension works. A run has one at most.
VERDICTS = ("suspension-working", "suspension-unconfirmed", "suspension-failing")


class Finding(NamedTuple):
    """One problem or remark, with its fix."""

    id: str  # stable; the docs explain each
    severity: Severity  # an error or a warning makes `doctor` exit with 3
    device: str | None
    message: str
    fix: Fix | None
