"""Adopting the profile files, which the daemon does at its start and at a reload alone."""

from collections.abc import Sequence

from napictl.daemon.reports import Entry, Log, explained
from napictl.errors import Failure
from napictl.profile.load import load_profile
from napictl.profile.model import Profile
from napictl.state.folder import CannotStore
from napictl.state.journal import Journal
from napictl.state.wanted import State


class Profiles:
    def __init__(self, files: Sequence[str], namespace: str, log: Log) -> None:
        """Raises if they are broken, so that the daemon's start fails."""
        self._files = files
        self._namespace = namespace
        self._log = log
        self._read = self._load()
        self._adopted = False
        self._seen: State | None = None
        self.problem: Entry | None = None

    @property
    def own(self) -> Profile | None:
        """The files of `daemon FILE...`, which stand in for the profiles in force."""
        return self._read if self._files else None

    def reload(self) -> None:
        try:
            self._read, self._adopted, self._seen, self.problem = self._load(), False, None, None
        except Failure as error:
            message = f"the old profiles stay in force: {explained(error)}"
            self.problem = Entry("error", "broken-profile", message)

    def state(self, journal: Journal, dry_run: bool) -> State:
        """The wanted state, with the files adopted: in the journal if it can be, else here."""
        state = journal.state()
        if self._seen and state.changed_profiles(self._seen) and not self._files:
            self._adopted, self.problem = True, None  # an `apply` has overtaken us
        if not (self._adopted or self._seen or self._files):
            for name in state.held_files(self._namespace):
                message = f"{name} was taken back or staged, so only 'napictl apply' reads it again"
                self._log(Entry("warning", "advice", message))
        self._seen = state
        if self._adopted or self._files:
            return state
        adopted = state.adopting(self._namespace, self._read.files)
        try:
            if adopted != state and not dry_run:
                journal.save_state(adopted)
                self._seen = adopted
            self._adopted = not dry_run
        except CannotStore:
            pass
        return adopted

    def _load(self) -> Profile:
        profile = load_profile(self._files)
        paths = ", ".join(file.path for file in profile.files)
        self._log(Entry("info", "profiles", f"read {paths}" if paths else "there are no profiles"))
        for warning in profile.warnings:
            self._log(Entry("warning", "advice", warning))
        return profile
