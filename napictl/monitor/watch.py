"""Sampling again and again, while devices come, go and change."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from napictl.discover.survey import Survey
from napictl.errors import Failure
from napictl.host.base import Host
from napictl.model import Device
from napictl.monitor.activity import Activity, between
from napictl.monitor.counters import Sampler
from napictl.units import SECOND

# Nothing announces a new NAPI, setting or affinity, and a survey of many queues costs far more
# than their counters. So surveys get one part in this many of a CPU, within a limit of age.
_SURVEY_SHARE = 200
_OLDEST_SURVEY = 10 * SECOND


class Reading(NamedTuple):
    time: float  # of its end, in seconds since the epoch
    activity: Activity
    missing: tuple[str, ...]  # the given names that stand for no device at present


class Watch:
    def __init__(self, host: Host, names: Sequence[str]) -> None:
        """Every name must exist now. Without any, it follows whichever devices have a NAPI."""
        self._host = host
        self._names = tuple(dict.fromkeys(names))
        self._missing: tuple[str, ...] = ()
        self._survey_due = 0
        survey = Survey(host)
        self._sampler = Sampler(survey, survey.select(names).devices)
        self._sample = self._sampler.take()

    def blank(self) -> Reading:
        """The devices, before any time has passed: every rate is unknown."""
        return Reading(time.time(), between(self._sample, self._sample), self._missing)

    def read(self) -> Reading:
        """What happened since the last call."""
        if time.monotonic_ns() >= self._survey_due:
            self._survey()
        before, self._sample = self._sample, self._sampler.take()
        if None in self._sample.pollable.values():  # one was removed or renamed
            self._survey()
            self._sample = self._sampler.take()
        return Reading(time.time(), between(before, self._sample), self._missing)

    def _survey(self) -> None:
        started = time.process_time_ns()
        survey = Survey(self._host)
        found = {name: _devices_called(survey, name) for name in self._names}
        named = {device.key: device for devices in found.values() for device in devices}
        self._missing = tuple(name for name, devices in found.items() if not devices)
        self._sampler = Sampler(survey, [*named.values()] if found else survey.receiving().devices)
        cost = time.process_time_ns() - started
        self._survey_due = time.monotonic_ns() + min(cost * _SURVEY_SHARE, _OLDEST_SURVEY)


def _devices_called(survey: Survey, name: str) -> tuple[Device, ...]:
    try:
        return survey.select([name]).devices
    except Failure:
        return ()
