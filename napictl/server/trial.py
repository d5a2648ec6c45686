"""`enable`'s check of a server under its live traffic, before the change and after it."""

import time
from typing import NamedTuple, Self

from napictl.core.errors import Failure
from napictl.core.model import Device
from napictl.core.units import SECOND
from napictl.host.base import Host
from napictl.monitor.activity import Activity, between, is_engaged, total
from napictl.monitor.counters import Sampler
from napictl.nic.survey import DeviceSurvey
from napictl.server.advice import cannot_steer, or_deferral
from napictl.server.apps import read_app
from napictl.server.enable import EnableSetup
from napictl.server.harm import Harm, assess
from napictl.server.measure import Patience, measure
from napictl.server.model import Gap, Observation
from napictl.server.place import AppPlan
from napictl.server.sampling import sample

_SAMPLES = 3  # of packets, until one has the server's
_BEFORE_S, _AFTER_S, _LONGEST_AFTER_S = 1.0, 2.0, 5.0
_DRAIN_S = 2.0  # for the connections from before the steering, which are often brief
_STEADY_RATE = 500  # packets a second; less comes in bursts


class Rates(NamedTuple):
    """What the server's NICs did during a measurement. None where unknown."""

    packets: float | None  # a second
    interrupts: float | None  # a second, of the RX queues
    busy_polled: float | None  # a share

    @classmethod
    def of(cls, activity: Activity) -> Self:
        return cls(
            activity.per_second(total(device.packets for device in activity.devices)),
            activity.per_second(total(device.rx_interrupts for device in activity.devices)),
            activity.busy_polled_share,
        )


def sample_until_traffic(host: Host, server: Observation) -> Observation:
    """Sample the server's packets, a few times if it gets none from remote clients."""
    for _ in range(_SAMPLES):
        if (server := sample(host, server)).has_traffic:
            break
    return server


def _is_our_doing(harm: Harm) -> bool:
    """True if a harm is a reason to roll back.

    Shared CPUs aren't: placing the workers has warned of them, and the admin may have chosen them.
    Nor is a harm to workers that poll only because of net.core.busy_poll, as they did before.
    """
    polls = harm.starvation or any(worker.epoll.busy_polls for worker in harm.workers)
    return harm.degree == "present" and harm.cause != "workers-share-cpu" and bool(polls)


class Trial:
    """The check of one run of `enable`, and what it has found."""

    def __init__(
        self, host: Host, setup: EnableSetup, server: Observation, deadline_ns: int | None
    ) -> None:
        """`server` is a sample from before the change, and `deadline_ns` that of --revert-after."""
        self._host, self._setup = host, setup
        # A revert waits for the lock, which the check holds.
        self._haste = min(1.0, deadline_ns / SECOND / 10) if deadline_ns else 1.0
        self._drain_until: float | None = None
        self.server = server  # the latest sample
        self.before: Rates | None = None  # each is None without traffic
        self.after: Rates | None = None
        self.gaps: list[Gap] = []
        self.is_checked = False

    def check_before(self) -> None:
        """Refuse a server whose traffic shows that suspension would harm it, and measure it."""
        options = self._setup.options
        queues = sum(options.channels or len(device.rx) for device in self._setup.devices)
        for harm in assess(self.server) if options.preset.polls else ():
            if harm.outlasts_steering(queues):
                raise cannot_steer(self.server, harm.evidence, harm.remedy)
        if self.server.has_traffic:
            self.before = self._rates(_BEFORE_S)

    def await_early_connections(self) -> None:
        """Give the connections from before the steering a moment to close, once in all."""
        if not self._setup.options.preset.polls:
            return
        listeners = [held.listener for held in self.server.listeners]
        while any(map(self._host.early_connections, listeners)):
            self._drain_until = self._drain_until or time.monotonic() + _DRAIN_S * self._haste
            if time.monotonic() >= self._drain_until:
                return
            time.sleep(0.1)

    def check_after(self) -> None:
        """Measure the server again. Raises Failure if suspension harms it."""
        host, key = self._host, self._setup.app.key
        self.is_checked = True
        self.server = sample_until_traffic(host, Observation.of([read_app(host, key)]))
        seconds = _AFTER_S * self._haste
        if not self._setup.options.preset.polls:
            self.after = self._rates(seconds) if self.server.has_traffic else None
            return
        # Even without traffic in the sample, as a starved queue delivers none.
        survey, server = DeviceSurvey(host), Observation.of([read_app(host, key)])
        patience = Patience(seconds * self.server.has_traffic, _LONGEST_AFTER_S * self._haste)
        found = measure(survey, self._devices(survey), [server], patience)
        self.after = (
            Rates.of(found.activity) if found.activity and self.server.has_traffic else None
        )
        self.gaps = list(found.gaps)
        for harm in (harm for server in found.servers for harm in assess(server)):
            if _is_our_doing(harm):
                message = f"the check found harm ({harm.cause}): {harm.evidence}"
                raise Failure(message, or_deferral(server.app, harm.remedy))

    @property
    def loss(self) -> float | None:
        """The share by which the packet rate fell, if that is more than a load usually varies."""
        before, after = (rates and rates.packets for rates in (self.before, self.after))
        loss = 1 - after / before if before and after is not None and before > _STEADY_RATE else 0
        return loss if loss > 1 / 3 else None

    def proves(self, part: AppPlan) -> bool:
        """True if suspension engaged for every worker, and nothing casts doubt on the check."""
        doubts = part.plan.imposed or self.gaps or self.loss
        return bool(self.after and is_engaged(self.after.busy_polled) and not doubts)

    def _devices(self, survey: DeviceSurvey) -> list[Device]:
        return [found for old in self._setup.devices if (found := survey.device_with(old.key))]

    def _rates(self, seconds: float) -> Rates:
        survey = DeviceSurvey(self._host)
        sampler = Sampler(survey, self._devices(survey))
        before = sampler.take()
        time.sleep(seconds)
        return Rates.of(between(before, sampler.take()))
