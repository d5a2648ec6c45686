"""The server under its live traffic, before and after."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from napictl.core.errors import Failure
from napictl.core.model import App, Device
from napictl.discover.survey import Survey
from napictl.doctor import harms, programs, workers
from napictl.doctor.facts import Facts
from napictl.doctor.measure import measure
from napictl.host.live import LiveHost
from napictl.monitor.activity import between, total
from napictl.monitor.counters import Sampler
from napictl.server.advice import Misfit, deferral
from napictl.server.apps import pids_in_namespace, prefers, read_process
from napictl.server.arrivals import Arrival, sampling

_SAMPLES = 3  # of packets, until one has the server's


class Rates(NamedTuple):
    packets: float | None  # a second
    interrupts: float | None  # of the RX queues
    busy_polled: float | None  # a share

    @classmethod
    def measured(cls, host: LiveHost, keys: Sequence[str], seconds: float) -> "Rates":
        survey = Survey(host)
        sampler = Sampler(survey, _devices(survey, keys))
        before = sampler.take()
        time.sleep(seconds)
        activity = between(before, sampler.take())
        return cls(
            activity.per_second(total(device.packets for device in activity.devices)),
            activity.per_second(total(device.rx_interrupts for device in activity.devices)),
            activity.busy_polled_share,
        )


def _devices(survey: Survey, keys: Sequence[str]) -> list[Device]:
    return [device for key in keys if isinstance(device := survey.subject(key), Device)]


def sample(host: LiveHost, app: App) -> list[Arrival]:
    for _ in range(_SAMPLES):
        with sampling(host, [app]) as finish:
            arrivals = finish()
        if has_traffic(arrivals):
            break
    return arrivals


def has_traffic(arrivals: Sequence[Arrival]) -> bool:
    """From remote clients."""
    return any(a.napis or a.unpollable or a.traffic.untraced for a in arrivals)


def refuse_harmful(app: App, arrivals: Sequence[Arrival], queues: int) -> None:
    """What the traffic shows beforehand. Only suspension itself shows the rest."""
    if harms.has_local_clients(arrivals):
        raise Misfit(
            f"{app.name} has busy loopback clients, whose requests would keep its queues "
            "suspended and unpolled, with ssh waiting too",
            f"give local clients a server of their own; or {deferral(app)}",
        )
    if queues > 1 and harms.is_proxy(arrivals):
        raise Misfit(
            f"{app.name} is a proxy: its upstream servers' replies come on any queue, so no worker "
            "can have one of its own",
            deferral(app),
        )
    if any(a.unpollable for a in arrivals) and not any(a.napis for a in arrivals):
        raise Misfit(
            f"the packets of {app.name} arrive without a NAPI id, so it has nothing to poll; they "
            "lose it on the veth of a bridged container, in some tunnels, and to LRO",
            f"give it the host's network, or a NIC of its own; or {deferral(app)}",
        )


def examine(host: LiveHost, key: str, keys: Sequence[str]) -> Facts:
    """Raises Failure if suspension harms the server."""
    survey = Survey(host)
    app, devices = survey.app(key), _devices(survey, keys)
    others = [device for device in survey.receiving().devices if device.key not in keys]
    watched = _processes(host, app)
    facts = measure(Facts(survey.kernel, survey.cpus, devices, others), survey, [app], watched)
    for check in (harms.harms, programs.without_napi, workers.without_connections):
        for finding in (finding for finding in check(facts) if finding.severity != "info"):
            cause, _, keep = finding.message.partition(". To keep suspension, ")
            fixes = filter(None, (keep.partition(". The fix")[0], deferral(app)))
            raise Failure(f"the check found harm ({finding.id}): {cause}", "; or ".join(fixes))
    return facts


def _processes(host: LiveHost, app: App) -> list[App]:
    """Its own as one, and all others that suspend: their timers must not be taken for its own."""
    own = {process.pid for process in app.processes}
    found: list[App] = []
    for pid in pids_in_namespace(host):
        try:
            found += filter(None, [read_process(host, pid)])
        except Failure:
            if pid in own:
                raise
    return [process for process in found if any(map(prefers, process.epolls))]
