"""Checks that the two halves of suspension meet: the NAPIs' and the programs'."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from napictl.core.commands import Chain, Fix, chain, napictl, selector
from napictl.core.cpuset import format_list
from napictl.core.model import NEWER_KERNEL, Device, Napi
from napictl.core.polling import GRO_FLUSH, PREFER, SUSPEND, USECS
from napictl.core.presets import SUSPEND_PRESET
from napictl.core.units import format_duration
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import names, place, set_napis
from napictl.doctor.settings import USUAL_SUSPEND_TIMEOUT
from napictl.host.dropin import NEEDS_DROP_IN
from napictl.server.advice import CannotSteer, EarlyConnections, plain_deferral
from napictl.server.model import Worker


def named_program(facts: Facts) -> Iterator[Finding]:
    """Report a named program that lacks epoll, traffic, or both halves of suspension."""
    if fault := facts.app_fault:
        yield Finding("app-without-epoll", "error", None, fault.message, fault.hint)
    if not (facts.app_named and facts.workers):
        return
    if not any(worker.napis for worker in facts.workers):
        if not (_without_napi_ids(facts) or any(harm.starvation for _, harm in facts.harms)):
            yield from _without_traffic(facts.workers, facts.children)
    elif not any(worker.epoll.busy_polls for worker in facts.workers):
        fed = [device for device in facts.devices if _feeding(device.napis, facts.workers)]
        suspending = any(napi.suspend_timeout for device in fed for napi in device.napis)
        enable = facts.enabling.get(facts.workers[0].program)
        fit = enable or all(len(worker.napis) < 2 for worker in facts.workers)
        if fed and fit and not suspending and SUSPEND.name in facts.kernel.per_napi:
            steps = [napictl("set", device.name, preset=SUSPEND_PRESET) for device in fed]
            yield Finding(
                "suspension-off",
                "info",
                None,
                f"neither {names(facts.workers)} nor its queues are set up for IRQ suspension",
                enable or chain([*steps, *_make_prefer(facts, facts.workers).commands]),
            )


def _without_traffic(workers: Sequence[Worker], children: Sequence[int]) -> Iterator[Finding]:
    """Report why no NAPI was seen to feed these workers."""
    samples = [worker.traffic for worker in workers if not worker.unsampled]
    if len(samples) < len(workers):  # the finding not-checked says why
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
        f"no NAPI is known to feed {names(workers)}, so its queues were not checked: {why}",
        fix,
    )


def _without_napi_ids(facts: Facts) -> list[Worker]:
    """List the workers of the programs that remote clients reach, but never through a NAPI."""
    return [w for _, harm in facts.harms if harm.cause == "app-without-napi" for w in harm.workers]


def unknown_units(facts: Facts) -> Iterator[Finding]:
    """Report [[app]] sections that name a unit that systemd doesn't have."""
    for why, hint in (app.unknown for app in facts.unknown_units if app.unknown):
        message = f"a profile's [[app]] section does nothing: {why}"
        yield Finding("profile-unknown-unit", "warning", None, message, hint)


def missing_program_half(facts: Facts) -> Iterator[Finding]:
    """Report NAPIs that have a suspend timeout, but whose program doesn't prefer busy polling."""
    if not facts.saw_every_worker or (facts.app_named and _without_napi_ids(facts)):
        return
    if facts.held_off or (facts.daemon and facts.daemon.trips):  # other findings say why it is off
        return
    blame = _blame_named if facts.app_named else _blame_any
    for device in facts.devices:
        napis = [napi for napi in device.napis if napi.suspend_timeout]
        if napis and (blamed := blame(facts.workers, {napi.id for napi in napis})):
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
                f"cannot suspend this device, so run '{plain_deferral([device.name], ())}'",
            )


def _blame_named(workers: Sequence[Worker], ids: set[int]) -> tuple[str, list[Worker]] | None:
    """Return what the named program lacks for these NAPIs, and in which workers; else None.

    Without traffic, any of its instances may turn out to be fed by these NAPIs.
    """
    if any(worker.napis for worker in workers):
        culprits = [w for w in workers if w.napis.keys() & ids and not w.prefers]
    else:
        culprits = [] if any(worker.prefers for worker in workers) else list(workers)
    return (f"{PREFER.name} is off in {names(culprits)}", culprits) if culprits else None


def _blame_any(workers: Sequence[Worker], ids: set[int]) -> tuple[str, list[Worker]] | None:
    """Return what the programs lack for these NAPIs, and in which workers; else None.

    One program that prefers busy polling is enough: sshd and its like need not.
    """
    fed = [worker for worker in workers if worker.napis.keys() & ids]
    preferring = {w.program for w in workers if w.prefers and _may_be_fed(w, ids)}
    if forgotten := [w for w in fed if w.program in preferring and not w.prefers]:
        return f"{PREFER.name} is off in some workers of {names(forgotten)}", forgotten
    if preferring:
        return None
    lack = f"no program in this network namespace has {PREFER.name} on"
    if busiest := _busiest(fed, ids):
        return f"{lack}; most of the active connections are those of {names(busiest)}", busiest
    return lack, []


def _may_be_fed(worker: Worker, ids: set[int]) -> bool:
    unseen = worker.traffic.idle or worker.traffic.untraced
    return bool(worker.napis.keys() & ids or not worker.napis or unseen)


def _busiest(workers: Sequence[Worker], ids: set[int]) -> list[Worker]:
    """List the workers of the program that has the most connections on these NAPIs."""
    sockets: Counter[str] = Counter()
    for worker in workers:
        sockets[worker.program] += sum(count for n, count in worker.napis.items() if n in ids)
    return [w for name, _ in sockets.most_common(1) for w in workers if w.program == name]


def _make_prefer(facts: Facts, workers: Iterable[Worker]) -> Chain:
    """Return the commands that make these workers prefer busy polling."""
    return chain(
        facts.enabling.get(w.program)
        or napictl("app set", **selector(w.key), preset=SUSPEND_PRESET)
        for w in workers
    )


def missing_device_half(facts: Facts) -> Iterator[Finding]:
    """Report programs that prefer busy polling on NAPIs without a suspend timeout.

    Only those with no time to poll for count, as their preference can serve only suspension.
    """
    lost = _without_napi_ids(facts)
    workers = [w for w in facts.workers if w.prefers and not _spins(w, facts) and w not in lost]
    for device in facts.devices:
        if napis := _feeding((n for n in device.napis if not n.suspend_timeout), workers):
            if not any(
                n.suspend_timeout for n in device.napis
            ):  # the next client may use any queue
                napis = list(device.napis)
            fed = [w for w in workers if _feeding(napis, [w])]
            yield _no_timeout(facts, fed, device, napis)
    everywhere = [device for device in (*facts.devices, *facts.other_devices) if device.napis]
    if (
        workers
        and not any(worker.napis for worker in workers)
        and not any(napi.suspend_timeout for device in everywhere for napi in device.napis)
    ):
        candidates = [device for device in facts.devices if device.napis]
        only = candidates[0] if len(candidates) == 1 else None
        yield _no_timeout(facts, workers, only, only.napis if only else ())


def _no_timeout(
    facts: Facts, workers: Sequence[Worker], device: Device | None, napis: Sequence[Napi]
) -> Finding:
    fix: Fix
    if SUSPEND.name not in facts.kernel.per_napi:
        fix = f"{NEWER_KERNEL}; or use the preset napibusy on both sides"
    elif device is None:
        fix = f"run '{napictl('set', 'IFACE', preset=SUSPEND_PRESET)}' for the NIC of its clients"
    elif all(
        n.defers and int(n.values[GRO_FLUSH.name] or 0) < USUAL_SUSPEND_TIMEOUT for n in napis
    ):
        fix = set_napis(device, napis, irq_suspend_timeout=format_duration(USUAL_SUSPEND_TIMEOUT))
    else:
        fix = set_napis(device, napis, preset=SUSPEND_PRESET)
    return Finding(
        "app-without-suspend",
        "warning",
        device.name if device else None,
        f"the device's half is missing: {PREFER.name} is on in {names(workers)}, but "
        f"{SUSPEND.name} is 0 on {place(device, napis) if device else 'every device'}",
        fix,
    )


def polling_without_deferral(facts: Facts) -> Iterator[Finding]:
    """Report programs that prefer busy polling and spin, on NAPIs that don't defer their IRQs."""
    workers = [worker for worker in facts.workers if worker.prefers and _spins(worker, facts)]
    for device in facts.devices:
        bare = (napi for napi in device.napis if not napi.defers and not napi.suspend_timeout)
        if napis := _feeding(bare, workers):
            yield Finding(
                "app-without-deferral",
                "warning",
                device.name,
                f"{names(w for w in workers if _feeding(napis, [w]))} prefers busy polling, but "
                f"nothing defers IRQs on {place(device, napis)}, so they still interrupt it",
                set_napis(device, napis, preset="napibusy"),
            )


def _spins(worker: Worker, facts: Facts) -> bool:
    """True if a worker polls for some time before it sleeps."""
    return bool(worker.epoll.values[USECS.name] or facts.busy_poll_sysctl)


def _feeding(napis: Iterable[Napi], workers: Sequence[Worker]) -> list[Napi]:
    return [napi for napi in napis if any(napi.id in worker.napis for worker in workers)]


def held_off(facts: Facts) -> Iterator[Finding]:
    """Report steered programs that are left with deferral, or that the daemon can't keep."""
    for error in facts.held_off:
        if isinstance(error, CannotSteer):
            message = f"{error.message}, so it is left with plain deferral"
            yield Finding("steering-impossible", "warning", None, message, error.hint)
        elif isinstance(error, EarlyConnections):
            yield Finding("steering-early-connections", "info", None, error.message, error.hint)
    if facts.drop_in_fix:
        yield Finding("drop-in-missing", "warning", None, NEEDS_DROP_IN, facts.drop_in_fix)
