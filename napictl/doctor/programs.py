"""Checks that the two halves of suspension meet: the NAPIs' and the programs'."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from napictl.cpuset import format_list
from napictl.discover.arrivals import Arrival
from napictl.doctor.facts import Facts, defers, suspend_timeout
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import SUSPEND_PRESET, chain, napictl, place, selector, set_napis
from napictl.doctor.settings import USUAL_SUSPEND_TIMEOUT
from napictl.kinds.epoll import PREFER, USECS
from napictl.kinds.napi import GRO_FLUSH, SUSPEND, THREADED
from napictl.model import NEWER_KERNEL, Device, Napi
from napictl.units import format_duration


def named_program(facts: Facts) -> Iterator[Finding]:
    if fault := facts.app_fault:
        yield Finding("app-without-epoll", "error", None, fault.message, fault.hint)
    if not (facts.app_named and facts.arrivals):
        return
    if not any(arrival.napis for arrival in facts.arrivals):
        yield from _without_traffic(facts.arrivals)
    elif not any(arrival.busy_polls for arrival in facts.arrivals):
        fed = [device for device in facts.devices if _feeding(device.napis, facts.arrivals)]
        suspending = any(suspend_timeout(napi) for device in fed for napi in device.napis)
        if fed and not suspending and SUSPEND.name in facts.kernel.per_napi:
            steps = [napictl("set", device, f"--preset {SUSPEND_PRESET}") for device in fed]
            yield Finding(
                "suspension-off",
                "info",
                None,
                f"neither {_names(facts.arrivals)} nor its queues are set up for IRQ suspension",
                chain([*steps, _make_prefer(facts.arrivals)]),
            )


def _without_traffic(arrivals: Sequence[Arrival]) -> Iterator[Finding]:
    samples = [arrival.traffic for arrival in arrivals if not arrival.obscured]
    if len(samples) < len(arrivals):  # not-checked says why
        return
    if any(sample.untraced for sample in samples):
        why = "its flows could not be traced to an epoll instance"
    elif any(sample.packets for sample in samples):
        why = "its packets came over loopback, or from a device with no NAPI id"
    else:
        why = "it got no packet during the sample, and idle connections tell nothing"
    yield Finding(
        "app-without-traffic",
        "info",
        None,
        f"no NAPI is known to feed {_names(arrivals)}, so its queues were not checked: {why}",
        "run doctor again while clients send requests through a NIC, on lasting connections",
    )


def missing_program_half(facts: Facts) -> Iterator[Finding]:
    if not facts.arrivals_complete:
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
                _make_prefer(culprits) or "name your server to 'napictl app set'",
            )


def _blame_named(arrivals: Sequence[Arrival], ids: set[int]) -> tuple[str, list[Arrival]] | None:
    """Without traffic, any of its instances may turn out to be fed by these NAPIs."""
    if any(arrival.napis for arrival in arrivals):
        culprits = [a for a in arrivals if a.napis.keys() & ids and not a.prefers]
    else:
        culprits = [] if any(arrival.prefers for arrival in arrivals) else list(arrivals)
    return (f"{PREFER.name} is off in {_names(culprits)}", culprits) if culprits else None


def _blame_any(arrivals: Sequence[Arrival], ids: set[int]) -> tuple[str, list[Arrival]] | None:
    """One preferring program is enough: sshd and its like need not."""
    fed = [arrival for arrival in arrivals if arrival.napis.keys() & ids]
    preferring = {a.app.name for a in arrivals if a.prefers and _may_be_fed(a, ids)}
    if forgotten := [a for a in fed if a.app.name in preferring and not a.prefers]:
        return f"{PREFER.name} is off in some workers of {_names(forgotten)}", forgotten
    if preferring:
        return None
    lack = f"no program there has {PREFER.name} on"
    if busiest := _busiest(fed, ids):
        return f"{lack}; most of the active connections are those of {_names(busiest)}", busiest
    return lack, []


def _may_be_fed(arrival: Arrival, ids: set[int]) -> bool:
    unseen = arrival.traffic.idle or arrival.traffic.untraced
    return bool(arrival.napis.keys() & ids or not arrival.napis or unseen)


def _busiest(arrivals: Sequence[Arrival], ids: set[int]) -> list[Arrival]:
    sockets: Counter[str] = Counter()
    for arrival in arrivals:
        sockets[arrival.app.name] += sum(count for n, count in arrival.napis.items() if n in ids)
    return [a for name, _ in sockets.most_common(1) for a in arrivals if a.app.name == name]


def _make_prefer(arrivals: Iterable[Arrival]) -> str:
    return chain(f"napictl app set {selector(a.app)} --preset {SUSPEND_PRESET}" for a in arrivals)


def missing_device_half(facts: Facts) -> Iterator[Finding]:
    """With no time to poll, preferring serves suspension alone."""
    arrivals = [a for a in facts.arrivals if a.prefers and not _spins(a, facts)]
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
    if SUSPEND.name not in facts.kernel.per_napi:
        fix = f"{NEWER_KERNEL}; or use the preset napibusy on both sides"
    elif device is None:
        fix = f"name the NIC that its clients use to 'napictl set', with --preset {SUSPEND_PRESET}"
    elif all(
        defers(n) and int(n.values[GRO_FLUSH.name] or 0) < USUAL_SUSPEND_TIMEOUT for n in napis
    ):
        fix = set_napis(device, napis, f"--{SUSPEND.name} {format_duration(USUAL_SUSPEND_TIMEOUT)}")
    else:
        fix = set_napis(device, napis, f"--preset {SUSPEND_PRESET}")
    return Finding(
        "app-without-suspend",
        "warning",
        device.name if device else None,
        f"the device's half is missing: {PREFER.name} is on in {_names(arrivals)}, but "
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
                f"{_names(a for a in arrivals if _feeding(napis, [a]))} prefers busy polling, but "
                f"nothing defers IRQs on {place(device, napis)}, so they still interrupt it",
                set_napis(device, napis, "--preset napibusy"),
            )


def _spins(arrival: Arrival, facts: Facts) -> bool:
    return bool(arrival.epoll.values[USECS.name] or facts.busy_poll_sysctl)


def several_napis(facts: Facts) -> Iterator[Finding]:
    examined = {napi.id for device in facts.devices for napi in device.napis}
    existing = examined | {napi.id for device in facts.other_devices for napi in device.napis}
    mixed = defaultdict(list)
    for arrival in facts.arrivals:
        napis = arrival.napis.keys() & existing  # the others are in another namespace
        if len(napis) > 1 and napis & examined and (arrival.busy_polls or facts.app_named):
            mixed[arrival.app.name].append((arrival, napis))
    for program, found in mixed.items():
        widest = max((napis for _, napis in found), key=len)
        devices = [d.name for d in facts.devices if any(n.id in widest for n in d.napis)]
        instances = f"{len(found)} epoll instances" if found[1:] else "an epoll instance"
        yield Finding(
            "epoll-several-napis",
            "warning" if any(arrival.busy_polls for arrival, _ in found) else "info",
            devices[0] if len(devices) == 1 else None,
            f"several NAPIs feed {instances} of {program}, such as {format_list(widest)}; an "
            "instance polls only one, and the others wait for an interrupt or a timeout",
            "give each worker the connections of one queue (memcached -N), or use one queue",
        )


def rps(facts: Facts) -> Iterator[Finding]:
    polled = {napi for arrival in facts.arrivals if arrival.busy_polls for napi in arrival.napis}
    for device in facts.devices:
        ids: set[int | None] = {
            napi.id
            for napi in device.napis
            if napi.id in polled
            or suspend_timeout(napi)
            or napi.values.get(THREADED.name) == "busy-poll"
        }
        if ids and len(ids) == len(device.napis):  # then so is a queue whose NAPI is unknown
            ids.add(None)
        if queues := [q.id for q in device.rx.values() if q.steering and q.napi in ids]:
            folder = shlex.quote(f"/sys/class/net/{device.name}/queues")
            numbers = " ".join(map(str, queues))
            yield Finding(
                "rps-on-polled-queue",
                "warning",
                device.name,
                f"RPS hands the packets of RX queue {format_list(queues)} to other CPUs, so a "
                "busy poll returns before they have reached their sockets",
                f"for q in {numbers}; do echo 0 > {folder}/rx-$q/rps_cpus; done",
            )


def _feeding(napis: Iterable[Napi], arrivals: Sequence[Arrival]) -> list[Napi]:
    return [napi for napi in napis if any(napi.id in arrival.napis for arrival in arrivals)]


def _names(arrivals: Iterable[Arrival]) -> str:
    return ", ".join(dict.fromkeys(arrival.app.name for arrival in arrivals))
