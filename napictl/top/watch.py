"""Sampling again and again, while devices come, go and change."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.units import SECOND
from napictl.host.base import Host
from napictl.monitor.activity import Activity, between
from napictl.monitor.counters import Sampler
from napictl.nic.survey import DeviceSurvey

# Nothing announces a new NAPI, setting or affinity, and a survey of many queues costs far more
# than their counters. So surveys get one part in this many of a CPU, within a limit of age.
_SURVEY_SHARE = 200
_OLDEST_SURVEY = 10 * SECOND


class Report(NamedTuple):
    time: float  # of its end, in seconds since the epoch
    activity: Activity
    missing: tuple[str, ...]  # the given names that stand for no device at present


def _sleep_until(due: int) -> bool:
    time.sleep(max(due - time.monotonic_ns(), 0) / SECOND)
    return True


class Watch:
    def __init__(self, host: Host, names: Sequence[str]) -> None:
        """Every name must exist now. Without any, it follows whichever devices have a NAPI."""
        self._host = host
        self._names = tuple(dict.fromkeys(names))
        self._missing: tuple[str, ...] = ()
        self._survey_due = 0
        survey = DeviceSurvey(host)
        self._sampler = Sampler(survey, survey.select(names).devices)
        self._sample = self._sampler.take()

    def blank(self) -> Report:
        """The devices, before any time has passed: every rate is unknown."""
        return Report(time.time(), between(self._sample, self._sample), self._missing)

    def read(self) -> Report:
        """What happened since the last call."""
        if time.monotonic_ns() >= self._survey_due:
            self._survey()
        before, self._sample = self._sample, self._sampler.take()
        if None in self._sample.pollable.values():  # one was removed or renamed
            self._survey()
            self._sample = self._sampler.take()
        return Report(time.time(), between(before, self._sample), self._missing)

    def every(
        self, interval: int, wait_until: Callable[[int], bool] = _sleep_until
    ) -> Iterator[Report]:
        """One report for each interval, for as long as the wait says to go on."""
        due = time.monotonic_ns() + interval
        while wait_until(due):
            yield self.read()
            # After a stall, don't catch up with windows too short to mean anything.
            due = max(due + interval, time.monotonic_ns() + interval // 2)

    def _survey(self) -> None:
        started = time.process_time_ns()
        survey = DeviceSurvey(self._host)
        found = {name: _devices_called(survey, name) for name in self._names}
        named = {device.key: device for devices in found.values() for device in devices}
        self._missing = tuple(name for name, devices in found.items() if not devices)
        self._sampler = Sampler(survey, [*named.values()] if found else survey.receiving().devices)
        cost = time.process_time_ns() - started
        self._survey_due = time.monotonic_ns() + min(cost * _SURVEY_SHARE, _OLDEST_SURVEY)


def _devices_called(survey: DeviceSurvey, name: str) -> tuple[Device, ...]:
    try:
        return survey.select([name]).devices
    except Failure:
        return ()
