"""The output of `doctor`: its findings, as text and as JSON."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from napictl.core.units import counted
from napictl.doctor.finding import VERDICTS, Finding
from napictl.render.documents import Document
from napictl.render.output import Line, printable, width

_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "bold"}
_COMFORTABLE_WIDTH = 100


def finding_lines(findings: Sequence[Finding]) -> Iterator[Line]:
    """Yield each finding with its fix, then the verdicts, then a count of errors and warnings."""
    columns = max(min(width(), _COMFORTABLE_WIDTH) - 2, 20)
    for finding in (finding for finding in findings if finding.id not in VERDICTS):
        place = f"{finding.device}: " if finding.device else ""
        yield Line(f"{finding.severity}: {place}{finding.id}", _STYLES[finding.severity])
        message = printable(finding.message)
        for text in textwrap.wrap(message, columns, break_long_words=False, break_on_hyphens=False):
            yield Line(f"  {text}")
        if finding.fix:  # never wrapped, so that it can be pasted
            yield Line(f"  fix: {finding.fix}", "cyan")
        yield Line("")
    for verdict in (finding.message for finding in findings if finding.id in VERDICTS):
        yield Line(f"{verdict.capitalize()}.")
    tally = Counter(finding.severity for finding in findings)
    faults = [counted(tally[kind], kind) for kind in ("error", "warning") if tally[kind]]
    yield Line(f"{' and '.join(faults) or 'No errors or warnings'}.")


def finding_document(finding: Finding) -> Document:
    """Return a finding as `doctor --json` prints it."""
    return finding._asdict() | {"fix": finding.fix and str(finding.fix)}
