"""Reading the profile files and putting them in force, at the daemon's start and at a reload."""

from collections.abc import Sequence
from contextlib import suppress

from napictl.core.commands import napictl
from napictl.core.errors import Failure
from napictl.daemon.reports import Log, LogEntry, explained
from napictl.profile.load import load_profile
from napictl.profile.model import Profile
from napictl.state.folder import CannotStore
from napictl.state.journal import Journal
from napictl.state.wanted import State


class Profiles:
    """The profiles that the daemon has read."""

    def __init__(self, files: Sequence[str], namespace: str, log: Log) -> None:
        """Read the profiles. Raises Failure if one is broken, so that the daemon's start fails."""
        self._files = files
        self._namespace = namespace
        self._log = log
        self._unadopted: Profile | None = None
        self._applied: object = None
        self.own: Profile | None = None  # of `daemon FILE...`, in place of the profiles in force
        self.problem: LogEntry | None = None
        self._load()

    def reload(self) -> None:
        """Read the profiles again. If one is broken, keep the old ones and set `problem`."""
        try:
            self._load()
        except Failure as error:
            message = f"the old profiles stay in force: {explained(error)}"
            self.problem = LogEntry("error", "broken-profile", message)

    def _load(self) -> None:
        profile, self.problem, self._applied = load_profile(self._files), None, None
        self.own, self._unadopted = (profile, None) if self._files else (None, profile)
        paths = ", ".join(file.path for file in profile.files)
        self._log(
            LogEntry("info", "profiles", f"read {paths}" if paths else "there are no profiles")
        )
        for warning in profile.warnings:
            self._log(LogEntry("warning", "advice", warning))

    def state(self, journal: Journal, dry_run: bool) -> State:
        """Return the wanted state, with the profiles that were last read in force.

        That is stored in the journal if it can be, and otherwise holds only in this process.
        """
        state = journal.state()
        if self._applied not in (None, state.profiles) and not self.own:  # an `apply` overtook us
            self._unadopted = self.problem = None
        if profile := self._unadopted:
            for name in state.undone_files() if self._applied is None else ():
                self._log(
                    LogEntry(
                        "warning",
                        "advice",
                        f"{name} was taken back; '{napictl('apply')}' ends that",
                    )
                )
            self._applied, state = state.profiles, state.adopting(self._namespace, profile.files)
            with suppress(CannotStore):
                if not dry_run:
                    journal.save_state(state)
                    self._unadopted = None
        if not self._unadopted:
            self._applied = state.profiles
        return state
