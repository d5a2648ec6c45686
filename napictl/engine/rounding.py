"""What drivers have made of the values that they were given. That is no drift."""

from collections.abc import Mapping
from functools import cached_property

from napictl.core.changes import Change
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.state.journal import Journal, Rounded

_MOST_REMEMBERED = 4096


class Roundings:
    """Facts about a device rather than wishes, so they outlast an undo."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey

    @cached_property
    def _known(self) -> Rounded:
        return {} if self._survey.host.namespace == "snapshot" else Journal().rounded()

    def of(self, subject: str, setting: str, value: Value) -> Value | None:
        return self._known.get((subject, setting, value))

    def remember(self, found: Mapping[Change, Value]) -> None:
        """Needs the lock."""
        new = {(c.subject, c.setting, c.new): v for c, v in found.items() if c.new is not None}
        kept = [
            (key, value)
            for key, value in self._known.items()
            if key not in new and not self._survey.has_ended(key[0])
        ]
        self._known = dict(kept[-_MOST_REMEMBERED:]) | new
        Journal().save_rounded(self._known)
