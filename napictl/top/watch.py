"""Periodic sampling for `top`, which follows devices as they come, go and change."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.units import SECOND
from napictl.host.base import Host
from napictl.monitor.activity import Activity, between
from napictl.monitor.counters import Sampler
from napictl.monitor.waits import WaitMeter
from napictl.nic.survey import DeviceSurvey

# Nothing announces a new NAPI, setting or affinity, and a survey of many queues costs far more
# than their counters. So the pause after a survey is this many times its CPU time, up to a limit.
_SURVEY_PAUSE_FACTOR = 200
_LONGEST_SURVEY_PAUSE = 10 * SECOND


class TopReport(NamedTuple):
    """What `top` measured in one interval."""

    time: float  # of its end, in seconds since the epoch
    activity: Activity
    missing: tuple[str, ...]  # the names on the command line that match no device at present
    waits_unknown: str | None = None  # why they can't be measured, and the next step


def _sleep_until(due: int) -> bool:
    time.sleep(max(due - time.monotonic_ns(), 0) / SECOND)
    return True


class Watch:
    """The source of reports on the named devices or, without names, on all that have a NAPI."""

    def __init__(self, host: Host, names: Sequence[str]) -> None:
        """Take the first sample. Raises Failure if a name matches no device now. Close it later."""
        self._host = host
        self._names = tuple(dict.fromkeys(names))
        self._missing: tuple[str, ...] = ()
        self._survey_due = 0
        survey = DeviceSurvey(host)
        self._sampler = Sampler(survey, survey.select(names).devices)
        self._meter = WaitMeter(host, counts_timers=True)
        self._follow()
        self._sample = self._sampler.take()

    def close(self) -> None:
        self._meter.close()

    def blank(self) -> TopReport:
        """Return a report to show before the first interval ends. Every rate in it is unknown."""
        return self._report(between(self._sample, self._sample))

    def read(self) -> TopReport:
        """Take a sample, and return the report on the time since the previous one."""
        earlier = self._sampler
        if time.monotonic_ns() >= self._survey_due:
            self._survey()
        before, self._sample = self._sample, self._sampler.take()
        if None in self._sample.pollable.values():  # one was removed or renamed
            self._survey()
            self._sample = self._sampler.take()
        report = self._report(between(before, self._sample, self._meter.read()))
        if self._sampler is not earlier:
            self._follow()
        return report

    def _follow(self) -> None:
        self._meter.follow(napi for device in self._sampler.devices for napi in device.napis)

    def _report(self, activity: Activity) -> TopReport:
        refusal = self._meter.refusal
        why = f"{refusal.message}; {refusal.hint}" if refusal else None
        if not all(device.kernel.lists_napis for device in self._sampler.devices):
            why = "this kernel doesn't list its NAPIs; use Linux 6.8 or later"
        return TopReport(time.time(), activity, self._missing, why)

    def every(
        self, interval: int, wait_until: Callable[[int], bool] = _sleep_until
    ) -> Iterator[TopReport]:
        """Yield a report every `interval` nanoseconds, until `wait_until` returns False."""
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
        self._survey_due = time.monotonic_ns() + min(
            cost * _SURVEY_PAUSE_FACTOR, _LONGEST_SURVEY_PAUSE
        )


def _devices_called(survey: DeviceSurvey, name: str) -> tuple[Device, ...]:
    try:
        return survey.select([name]).devices
    except Failure:
        return ()
