"""What a check reports."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class Finding(NamedTuple):
    id: str  # stable; the docs explain each
    severity: Severity  # an error or a warning makes `doctor` exit with 3
    device: str | None
    message: str
    fix: str | None  # a command to paste; a step in words where no command mends it
