"""Measuring the polls of a set of NAPIs that may change, or saying why that is impossible."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack

from napictl.core.errors import Failure
from napictl.core.model import Napi
from napictl.core.polling import GRO_FLUSH
from napictl.core.polls import Polls, WatchedNapi
from napictl.host.base import Host, PollMeter


def late_ns(napi: Napi) -> int:
    """Return the wait that is about this NAPI's suspend timeout; 0 if it can't be suspended.

    It is always longer than what deferral alone brings about.
    """
    flush = int(napi.values.get(GRO_FLUSH.name) or 0)
    late = max(napi.suspend_timeout * 9 // 10, 2 * flush)
    return min(late, 2**63 - 1) if napi.suspends else 0


def why_unmeasurable(host: Host) -> Failure | None:
    """Return why this process can't measure waits; None if it can."""
    try:
        with host.meter_polls(()):
            return None
    except Failure as error:
        return error


class WaitMeter:
    """Measures the NAPIs that it is told to follow, until it is closed."""

    def __init__(self, host: Host, counts_timers: bool = False) -> None:
        self.refusal: Failure | None = None  # why they are not being measured
        self._host, self._counts_timers = host, counts_timers
        self._napis: list[WatchedNapi] = []
        self._meter: PollMeter | None = None
        self._stack = ExitStack()

    def follow(self, napis: Iterable[Napi]) -> bool:
        """Measure these NAPIs from now on. True if it began anew, as one is new or has changed."""
        wanted = sorted({WatchedNapi(napi.id, napi.defers, late_ns(napi)) for napi in napis})
        if wanted == self._napis and not self.refusal:
            return False
        self.close()
        self._napis = wanted
        try:
            if wanted:
                metering = self._host.meter_polls(wanted, self._counts_timers)
                self._meter = self._stack.enter_context(metering)
        except Failure as error:
            self.refusal = error
        return True

    def read(self) -> dict[int, Polls]:
        """Return, by id, what each NAPI has done since it was last read; nothing if refused."""
        return self._meter.read() if self._meter else {}

    def read_late(self, besides: Collection[int]) -> dict[int, Polls]:
        """Like `read`, but only for these NAPIs and those that have had a late wait."""
        return self._meter.read(self._meter.late().union(besides)) if self._meter else {}

    def close(self) -> None:
        self._napis, self._meter, self.refusal = [], None, None
        self._stack.close()
