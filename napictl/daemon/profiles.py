"""The profile that is in force, and reading it again."""

from collections.abc import Sequence

from napictl.daemon.reports import Entry, Log, explained
from napictl.errors import Failure
from napictl.journal.store import Journal
from napictl.profile.load import load_profile
from napictl.profile.model import Profile


class Profiles:
    def __init__(self, files: Sequence[str], journal: Journal, log: Log) -> None:
        """Raises if they are broken, as there is no earlier profile to fall back on."""
        self._files = files
        self._journal = journal
        self._log = log
        self._applied = journal.profiles_applied()
        self.problem: Entry | None = None
        self.current = self._load()

    def follow_apply(self) -> None:
        """Needs the lock. Keeping the old profile would undo what `apply` has just done."""
        if self._journal.profiles_applied() != self._applied:
            self.reload()

    def reload(self) -> None:
        self._applied = self._journal.profiles_applied()
        try:
            self.current, self.problem = self._load(), None
        except Failure as error:
            message = f"the old profiles stay in force: {explained(error)}"
            self.problem = Entry("error", "broken-profile", message)

    def _load(self) -> Profile:
        profile = load_profile(self._files)
        found = f"read {', '.join(profile.files)}" if profile.files else "there are no profiles"
        self._log(Entry("info", "profiles", found))
        for warning in profile.warnings:
            self._log(Entry("warning", "advice", warning))
        return profile
