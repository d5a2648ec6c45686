"""The daemon's log entries, and its report of a round."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.core.changes import Change
from napictl.core.commands import chain, systemctl
from napictl.core.cpuset import format_list, read_list
from napictl.core.errors import Failure, NoAccess
from napictl.core.keys import SubjectKey, UnitKey
from napictl.core.model import App, Subject
from napictl.core.plan import Plan
from napictl.core.settings import Value
from napictl.core.units import counted
from napictl.host import dropin, procfs, systemd
from napictl.host.base import Host
from napictl.monitor.waits import why_unmeasurable
from napictl.registry import setting_of
from napictl.state.daemon import BackOff


class LogEntry(NamedTuple):
    """One line of the log."""

    level: str  # "info", "warning" or "error"
    event: str  # docs/daemon.md lists them
    message: str
    target: str | None = None  # the name of a device or a program
    changes: Sequence[Change] = ()


Log = Callable[[LogEntry], None]


@dataclass
class Report:
    """The subjects and the problems that a round has found."""

    subjects: dict[SubjectKey, Subject] = field(default_factory=dict)
    problems: list[LogEntry] = field(default_factory=list)  # logged when they begin
    pending: list[str] = field(default_factory=list)
    backoffs: list[BackOff] = field(default_factory=list)

    def complain(self, event: str, error: Failure, target: str | None = None) -> None:
        """Add an error as a problem, unless the report already has it."""
        entry = LogEntry("warning", event, explained(error), target)
        if entry not in self.problems:
            self.problems.append(entry)

    def note_plan(self, plan: Plan) -> None:
        """Add a plan's subjects, its unmatched sections and its obstacles."""
        self.subjects |= plan.subjects
        for message in plan.unmatched:
            hint = "if it isn't just late, fix the match or set optional = true"
            self.complain("unmatched", Failure(message, hint))
        for key, error, pending in plan.obstacles:
            subject = plan.subjects.get(key) if key else None
            if pending and subject:
                self.pending.append(error.message)
            else:
                named = subject or (key if isinstance(key, UnitKey) else None)
                self.complain("refused", error, named.name if named else None)

    def summary(self) -> str:
        """Return the one-line status, such as "keeps 2 devices; 1 problem"."""
        apps = sum(isinstance(subject, App) for subject in self.subjects.values())
        counts = ((len(self.subjects) - apps, "device"), (apps, "program"))
        kept = " and ".join(counted(count, noun) for count, noun in counts if count)
        parts = [f"keeps {kept or 'nothing'}"]
        if self.problems:
            parts.append(counted(len(self.problems), "problem"))
        if pending := list(dict.fromkeys(self.pending)):
            more = f" (and {len(pending) - 1} more)" if pending[1:] else ""
            parts.append(f"pending: {pending[0]}{more}")
        return "; ".join(parts)


def explained(error: Failure) -> str:
    """Format an error with its next step, for the log."""
    return f"{error.message}; {(isinstance(error, NoAccess) and _drop_in_hint()) or error.hint}"


def why_cannot_guard(host: Host) -> str | None:
    """Return why the guard can't work in this process; None if it can."""
    if not procfs.has_capabilities(host, procfs.CAP_SYS_PTRACE):
        hint = _drop_in_hint() or "run it as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
        return f"the daemon may not reach into other processes; {hint}"
    return cannot_measure(why_unmeasurable(host))


def cannot_measure(refusal: Failure | None) -> str | None:
    """Word why the daemon can't measure waits, if there is a reason."""
    return (
        f"the daemon can't measure how long packets wait: {explained(refusal)}" if refusal else None
    )


def _drop_in_hint() -> str | None:
    """Return the step that gives the service its rights, for which "run it as root" is no help."""
    if not (systemd.is_service() and not dropin.is_installed()):
        return None
    restart = chain([systemctl("daemon-reload"), systemctl("restart", "napictl")])
    return f"copy {dropin.shipped()} to {dropin.REACH_APPS}, then run '{restart}'"


def described(changes: Sequence[Change]) -> str:
    """Summarise changes, such as "defer-hard-irqs 100, irq-cpus 0-3 (8 values)"."""
    values: dict[str, list[Value | None]] = defaultdict(list)
    for change in changes:
        values[change.setting].append(change.new)
    listed = ", ".join(f"{setting} {_values(setting, new)}" for setting, new in values.items())
    return f"{listed} ({counted(len(changes), 'value')})"


def _values(setting: str, values: list[Value | None]) -> str:
    if setting_of(setting).syntax == "cpus":
        return format_list({cpu for v in values for cpu in read_list(v) or ()}) or "none"
    return " and ".join(map(setting_of(setting).format, dict.fromkeys(values)))
