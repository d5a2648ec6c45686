"""Surveys to plan by, which also know what earlier runs have learned about the host."""

from collections.abc import Mapping

from napictl.core.changes import Change
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.host.base import Host
from napictl.state.journal import Journal

_MOST_ROUNDED = 4096


def survey_for_planning(host: Host, journal: Journal) -> Survey:
    """Survey the host, knowing how its drivers round values."""
    return Survey(host, {} if host.is_snapshot else journal.rounded())


def remember_rounded(survey: Survey, journal: Journal, found: Mapping[Change, Value]) -> None:
    """Note what drivers made of these changes. Needs the lock.

    These are facts about a device rather than wishes, so they outlast an undo.
    """
    new = {(c.subject, c.setting, c.new): v for c, v in found.items() if c.new is not None}
    kept = [p for p in survey.rounded.items() if p[0] not in new and not survey.has_ended(p[0][0])]
    survey.rounded.clear()  # in place, as the surveys of one run share it
    survey.rounded.update(dict(kept[-_MOST_ROUNDED:]) | new)
    journal.save_rounded(survey.rounded)
