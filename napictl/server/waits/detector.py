"""Watches programs for starved queues, and samples no more than it has reason to."""

import time
from collections import deque
from collections.abc import Sequence

from napictl.core.model import Device
from napictl.core.units import MS, SECOND
from napictl.host.base import Host
from napictl.server.model import Starvation
from napictl.server.threads import usage
from napictl.server.waits.starvation import judge, patience_ns, suspicious
from napictl.server.waits.suspension import Program, TimerSample, TimerSampler

_LOOK = 250 * MS
_STEP = 3 * MS
_MEMORY = 4  # looks, of which one must agree with the present one
_IDLE = 0.02  # of a CPU, for all programs together


class Detector:
    """Make a new one when the programs, their PIDs or the devices' settings change."""

    def __init__(self, host: Host, programs: Sequence[Program], devices: Sequence[Device]) -> None:
        self._host = host
        self._sampler = TimerSampler(host, programs, devices)
        self._pids = [pid for program in programs for pid in program.pids]
        self._cpu_time: tuple[int, int] | None = None  # when it was read, and how much
        self._suspects: deque[set[str]] = deque(maxlen=_MEMORY)  # of the last looks

    def poll(self) -> list[Starvation]:
        """Those that starve a queue now, and did at one of the last four calls.

        Call it about once a second. It blocks for up to a quarter of a second.
        """
        return self._confirmed(self._look() if self._is_busy() else [])

    def examine(self) -> list[Starvation]:
        """A verdict from one call, which takes up to a second."""
        for _ in range(SECOND // _LOOK):
            if found := self._confirmed(self._look()):
                return found
        return []

    def _confirmed(self, found: list[Starvation]) -> list[Starvation]:
        earlier = set().union(*self._suspects)
        self._suspects.append({starvation.program for starvation in found})
        return [starvation for starvation in found if starvation.program in earlier]

    def _is_busy(self) -> bool:
        usages = (usage(self._host, pid) for pid in self._pids)
        now, used = time.monotonic_ns(), sum(u.user_ns + u.system_ns for u in usages if u)
        before, self._cpu_time = self._cpu_time, (now, used)
        # The sum falls when a process ends.
        return before is None or abs(used - before[1]) >= _IDLE * (now - before[0])

    def _look(self) -> list[Starvation]:
        timeouts = self._sampler.timeouts_ns
        if not timeouts or not self._pids:
            return []
        start = time.monotonic_ns()
        glance = min(patience_ns(timeouts) + 20 * MS, _LOOK)
        samples = self._sample_until(start + glance, 2 * _STEP)
        if not any(self._suspects) and not suspicious(samples, timeouts):
            return []
        return judge(samples + self._sample_until(start + _LOOK, _STEP), timeouts)

    def _sample_until(self, end: int, step: int) -> list[TimerSample]:
        samples = []
        while True:
            spent = time.thread_time_ns()
            samples.append(self._sampler.take())
            # On a host with many timers or threads, leave the CPU to others in between.
            pause = max(step, min(time.thread_time_ns() - spent, 3 * _STEP))
            if time.monotonic_ns() + pause >= end:
                return samples
            time.sleep(pause / SECOND)
