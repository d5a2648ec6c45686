"""Surveys for planning, which also know what earlier runs have learned about the host."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from napictl.core.changes import Change
from napictl.core.errors import Failure
from napictl.core.keys import AppKey
from napictl.core.settings import Value
from napictl.discover.survey import Survey
from napictl.host.base import Host
from napictl.state.folder import CannotStore
from napictl.state.journal import Journal

if TYPE_CHECKING:
    from napictl.server.model import Observation
    from napictl.server.observe import Observer

_MOST_ROUNDED = 4096
_OBSERVED = "observed.json"


def survey_for_planning(host: Host, journal: Journal, observer: "Observer | None" = None) -> Survey:
    """Survey the host, knowing how its drivers round values."""
    return Survey(host, {} if host.is_snapshot else journal.rounded(), observer)


def survey_from_records(host: Host, journal: Journal) -> Survey:
    """Survey the host for a plan that disturbs no server, by what was last recorded of each."""
    from napictl.server.observe import RecordedObserver

    return survey_for_planning(host, journal, RecordedObserver(host, _records(journal)))


def record_observations(survey: Survey, journal: Journal) -> None:
    """Store the servers that a survey has observed, for `survey_from_records`. Needs the lock."""
    if seen := {
        k: each for k, each in survey.observations.items() if not isinstance(each, Failure)
    }:
        from napictl.server.record import to_json

        # Those of other network namespaces stay.
        kept = {key: old for key, old in _records(journal).items() if not survey.has_ended(key)}
        if (text := json.dumps(to_json(tuple((kept | seen).values())))) != journal.read(_OBSERVED):
            with suppress(CannotStore):
                journal.replace(_OBSERVED, text)


def _records(journal: Journal) -> "dict[AppKey, Observation]":
    """Read the recorded observations. A file that makes no sense counts as empty."""
    from napictl.server.record import from_json

    try:
        return {each.app.key: each for each in map(from_json, json.loads(journal.read(_OBSERVED)))}
    except (ValueError, TypeError, KeyError):
        return {}


def remember_rounded(survey: Survey, journal: Journal, found: Mapping[Change, Value]) -> None:
    """Note what drivers made of these changes. Needs the lock.

    These are facts about a device rather than wishes, so they outlast an undo.
    """
    new = {(c.subject, c.setting, c.new): v for c, v in found.items() if c.new is not None}
    kept = [p for p in survey.rounded.items() if p[0] not in new and not survey.has_ended(p[0][0])]
    survey.rounded.clear()  # in place, as the surveys of one run share it
    survey.rounded.update(dict(kept[-_MOST_ROUNDED:]) | new)
    journal.save_rounded(survey.rounded)
