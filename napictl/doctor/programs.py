"""Checks that the two halves of suspension meet: the NAPIs' and the programs'."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from napictl.core.changes import grouped
from napictl.core.commands import Chain, Fix, chain, napictl, selector
from napictl.core.cpuset import format_list
from napictl.core.model import NEWER_KERNEL, Device, Napi
from napictl.core.polling import GRO_FLUSH, PREFER, SUSPEND, USECS
from napictl.core.units import format_duration
from napictl.doctor.facts import Facts, defers, suspend_timeout
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import SUSPEND_PRESET, names, place, plain_deferral, set_napis
from napictl.doctor.harms import starved
from napictl.doctor.settings import USUAL_SUSPEND_TIMEOUT
from napictl.server.arrivals import Arrival


def named_program(facts: Facts) -> Iterator[Finding]:
    if fault := facts.app_fault:
        yield Finding("app-without-epoll", "error", None, fault.message, fault.hint)
    if not (facts.app_named and facts.arrivals):
        return
    if not any(arrival.napis for arrival in facts.arrivals):
        if not (_unpollable(facts.arrivals) or starved(facts)):
            yield from _without_traffic(facts.arrivals, facts.children)
    elif not any(arrival.busy_polls for arrival in facts.arrivals):
        fed = [device for device in facts.devices if _feeding(device.napis, facts.arrivals)]
        suspending = any(suspend_timeout(napi) for device in fed for napi in device.napis)
        enable = facts.enabling.get(facts.arrivals[0].app.name)
        fit = enable or all(len(arrival.napis) < 2 for arrival in facts.arrivals)
        if fed and fit and not suspending and SUSPEND.name in facts.kernel.per_napi:
            steps = [napictl("set", device.name, preset=SUSPEND_PRESET) for device in fed]
            yield Finding(
                "suspension-off",
                "info",
                None,
                f"neither {names(facts.arrivals)} nor its queues are set up for IRQ suspension",
                enable or chain([*steps, *_make_prefer(facts, facts.arrivals).commands]),
            )


def _without_traffic(arrivals: Sequence[Arrival], children: Sequence[int]) -> Iterator[Finding]:
    samples = [arrival.traffic for arrival in arrivals if not arrival.obscured]
    if len(samples) < len(arrivals):  # not-checked says why
        return
    fix = "run doctor again while clients send requests through a NIC, on lasting connections"
    if children:
        why = f"it seems to be a master, whose workers are PID {format_list(children)}"
        fix = f"name its unit with --unit, or a worker: '{napictl('doctor', pid=children[0])}'"
    elif any(sample.untraced for sample in samples):
        why = "its flows could not be traced to an epoll instance"
    elif any(sample.packets for sample in samples):
        why = "its packets came over loopback"
    else:
        why = "it got no packet during the sample, and idle connections tell nothing"
    yield Finding(
        "app-without-traffic",
        "info",
        None,
        f"no NAPI is known to feed {names(arrivals)}, so its queues were not checked: {why}",
        fix,
    )


def _unpollable(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """The instances of the programs that remote clients reach, but never through a NAPI."""
    lost = {a.app.name for a in arrivals if a.unpollable} - {
        a.app.name for a in arrivals if a.napis
    }
    return [arrival for arrival in arrivals if arrival.app.name in lost]


def without_napi(facts: Facts) -> Iterator[Finding]:
    for name, group in grouped(_unpollable(facts.arrivals), lambda a: a.app.name).items():
        preferring = [arrival for arrival in group if arrival.prefers]
        if preferring or facts.app_named:
            yield Finding(
                "app-without-napi",
                "warning" if preferring else "info",
                None,
                f"{name} cannot poll or suspend a NIC, as its packets arrive without a NAPI id. "
                "They lose it on the veth of a bridged container, and in some tunnels. Suspension "
                "takes the host's network, or a NIC or VF of its own; defer20 on the NIC "
                "needs neither",
                plain_deferral((), preferring) if preferring else None,
            )


def unknown_units(facts: Facts) -> Iterator[Finding]:
    for why, hint in (app.unknown for app in facts.unknown_units if app.unknown):
        message = f"a profile's [[app]] section does nothing: {why}"
        yield Finding("profile-unknown-unit", "warning", None, message, hint)


def missing_program_half(facts: Facts) -> Iterator[Finding]:
    if not facts.arrivals_complete or (facts.app_named and _unpollable(facts.arrivals)):
        return
    if facts.held_off or (facts.daemon and facts.daemon.trips):  # other findings say why it is off
        return
    blame = _blame_named if facts.app_named else _blame_any
    for device in facts.devices:
        napis = [napi for napi in device.napis if suspend_timeout(napi)]
        if napis and (blamed := blame(facts.arrivals, {napi.id for napi in napis})):
            lack, culprits = blamed
            yield Finding(
                "suspend-without-app",
                "warning",
                device.name,
                f"the program's half is missing: {SUSPEND.name} is set on {place(device, napis)}, "
                f"but {lack}",
                _make_prefer(facts, culprits)
                if culprits
                else f"name your server to '{napictl('app set')}'; if it is in a bridged "
                f"container, it "
                f"cannot suspend this device, so run '{plain_deferral([device], ())}'",
            )


def _blame_named(arrivals: Sequence[Arrival], ids: set[int]) -> tuple[str, list[Arrival]] | None:
    """Without traffic, any of its instances may turn out to be fed by these NAPIs."""
    if any(arrival.napis for arrival in arrivals):
        culprits = [a for a in arrivals if a.napis.keys() & ids and not a.prefers]
    else:
        culprits = [] if any(arrival.prefers for arrival in arrivals) else list(arrivals)
    return (f"{PREFER.name} is off in {names(culprits)}", culprits) if culprits else None


def _blame_any(arrivals: Sequence[Arrival], ids: set[int]) -> tuple[str, list[Arrival]] | None:
    """One preferring program is enough: sshd and its like need not."""
    fed = [arrival for arrival in arrivals if arrival.napis.keys() & ids]
    preferring = {a.app.name for a in arrivals if a.prefers and _may_be_fed(a, ids)}
    if forgotten := [a for a in fed if a.app.name in preferring and not a.prefers]:
        return f"{PREFER.name} is off in some workers of {names(forgotten)}", forgotten
    if preferring:
        return None
    lack = f"no program in this network namespace has {PREFER.name} on"
    if busiest := _busiest(fed, ids):
        return f"{lack}; most of the active connections are those of {names(busiest)}", busiest
    return lack, []


def _may_be_fed(arrival: Arrival, ids: set[int]) -> bool:
    unseen = arrival.traffic.idle or arrival.traffic.untraced
    return bool(arrival.napis.keys() & ids or not arrival.napis or unseen)


def _busiest(arrivals: Sequence[Arrival], ids: set[int]) -> list[Arrival]:
    sockets: Counter[str] = Counter()
    for arrival in arrivals:
        sockets[arrival.app.name] += sum(count for n, count in arrival.napis.items() if n in ids)
    return [a for name, _ in sockets.most_common(1) for a in arrivals if a.app.name == name]


def _make_prefer(facts: Facts, arrivals: Iterable[Arrival]) -> Chain:
    return chain(
        facts.enabling.get(a.app.name)
        or napictl("app set", **selector(a.app.key), preset=SUSPEND_PRESET)
        for a in arrivals
    )


def missing_device_half(facts: Facts) -> Iterator[Finding]:
    """With no time to poll, preferring serves suspension alone."""
    lost = _unpollable(facts.arrivals)
    arrivals = [a for a in facts.arrivals if a.prefers and not _spins(a, facts) and a not in lost]
    for device in facts.devices:
        if napis := _feeding((n for n in device.napis if not suspend_timeout(n)), arrivals):
            if not any(map(suspend_timeout, device.napis)):  # the next client may use any queue
                napis = list(device.napis)
            fed = [a for a in arrivals if _feeding(napis, [a])]
            yield _no_timeout(facts, fed, device, napis)
    everywhere = [device for device in (*facts.devices, *facts.other_devices) if device.napis]
    if (
        arrivals
        and not any(arrival.napis for arrival in arrivals)
        and not any(suspend_timeout(napi) for device in everywhere for napi in device.napis)
    ):
        candidates = [device for device in facts.devices if device.napis]
        only = candidates[0] if len(candidates) == 1 else None
        yield _no_timeout(facts, arrivals, only, only.napis if only else ())


def _no_timeout(
    facts: Facts, arrivals: Sequence[Arrival], device: Device | None, napis: Sequence[Napi]
) -> Finding:
    fix: Fix
    if SUSPEND.name not in facts.kernel.per_napi:
        fix = f"{NEWER_KERNEL}; or use the preset napibusy on both sides"
    elif device is None:
        fix = f"run '{napictl('set', 'IFACE', preset=SUSPEND_PRESET)}' for the NIC of its clients"
    elif all(
        defers(n) and int(n.values[GRO_FLUSH.name] or 0) < USUAL_SUSPEND_TIMEOUT for n in napis
    ):
        fix = set_napis(device, napis, irq_suspend_timeout=format_duration(USUAL_SUSPEND_TIMEOUT))
    else:
        fix = set_napis(device, napis, preset=SUSPEND_PRESET)
    return Finding(
        "app-without-suspend",
        "warning",
        device.name if device else None,
        f"the device's half is missing: {PREFER.name} is on in {names(arrivals)}, but "
        f"{SUSPEND.name} is 0 on {place(device, napis) if device else 'every device'}",
        fix,
    )


def polling_without_deferral(facts: Facts) -> Iterator[Finding]:
    arrivals = [arrival for arrival in facts.arrivals if arrival.prefers and _spins(arrival, facts)]
    for device in facts.devices:
        bare = (napi for napi in device.napis if not defers(napi) and not suspend_timeout(napi))
        if napis := _feeding(bare, arrivals):
            yield Finding(
                "app-without-deferral",
                "warning",
                device.name,
                f"{names(a for a in arrivals if _feeding(napis, [a]))} prefers busy polling, but "
                f"nothing defers IRQs on {place(device, napis)}, so they still interrupt it",
                set_napis(device, napis, preset="napibusy"),
            )


def _spins(arrival: Arrival, facts: Facts) -> bool:
    return bool(arrival.epoll.values[USECS.name] or facts.busy_poll_sysctl)


def _feeding(napis: Iterable[Napi], arrivals: Sequence[Arrival]) -> list[Napi]:
    return [napi for napi in napis if any(napi.id in arrival.napis for arrival in arrivals)]
