"""Checks that what was asked for is in force, and will stay so."""

from collections.abc import Iterator

from napictl.core.changes import grouped
from napictl.core.commands import napictl, systemctl
from napictl.core.keys import AppKey
from napictl.core.model import Device
from napictl.core.polling import DEFER, GRO_FLUSH, SUSPEND, THREADED
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.engine.compare import resets
from napictl.kinds.irq import IRQBALANCE_FIX
from napictl.nic.drivers import Event, KeptBy, Losses, lookup
from napictl.profile.files import NAMING
from napictl.registry import kind_of
from napictl.server.advice import plain_deferral


def profiles(facts: Facts) -> Iterator[Finding]:
    """Report profiles that are broken, ignored, blocked or unmatched, and unfinished commands."""
    if error := facts.profile_error:
        yield Finding("profile-invalid", "error", None, error.message, error.hint)
    for path in facts.ignored_files:
        yield Finding("profile-ignored", "info", None, f"{path} is ignored", NAMING)
    for message, hint in dict.fromkeys((error.message, error.hint) for error in facts.obstacles):
        message = f"a profile cannot be applied: {message}"
        yield Finding("profile-blocked", "error", None, message, hint)
    for error in facts.unfinished:
        yield Finding("transaction-unfinished", "warning", None, error.message, error.hint)
    for message in facts.unmatched:
        hint = "fix its match, or add 'optional = true'"
        yield Finding("profile-unmatched", "warning", None, message, hint)


def drift(facts: Facts) -> Iterator[Finding]:
    """Report values that differ from the wanted ones, and repairs that the daemon has paused."""
    for key, changes in grouped(facts.drift, lambda change: change.subject).items():
        name, is_app = changes[0].name, isinstance(key, AppKey)
        settings = dict.fromkeys(change.setting for change in changes)
        device = None if is_app else facts.survey.subject(key)
        is_reset = device and any(resets(device, setting) for setting in settings)
        origins = dict.fromkeys(change.origin or "override" for change in changes)
        yield Finding(
            "drift",
            "warning",
            None if is_app else name,
            f"{f'{name} differs' if is_app else 'it differs'} from what was asked for "
            f"({', '.join(origins)}) in {', '.join(settings)}"
            + ("; fixing that resets the NIC" if is_reset else ""),
            napictl("apply", device=None if is_app else name),
        )
    for name, setting in facts.daemon.backoffs if facts.daemon else ():
        if name in {change.name for change in facts.drift} | {d.name for d in facts.devices}:
            yield Finding(
                "daemon-backing-off",
                "warning",
                name if any(device.name == name for device in facts.devices) else None,
                f"the daemon has paused its repairs of {setting} on {name}, as they don't last",
                "stop whatever else writes it; 'journalctl -u napictl' has the history",
            )


def guard(facts: Facts) -> Iterator[Finding]:
    """Report the apps from which the guard has taken suspension."""
    for key, _, _, message in facts.daemon.trips if facts.daemon else ():
        fix = plain_deferral((device.name for device in _suspended_for(facts, key)), [key])
        yield Finding("guard-tripped", "warning", None, message, fix)


def _suspended_for(facts: Facts, key: AppKey) -> Iterator[Device]:
    """Yield the devices whose suspend timeout serves this app and no other."""
    for device in facts.devices:
        ids = {napi.id for napi in device.napis if napi.suspend_timeout}
        fed = [worker for worker in facts.workers if worker.napis.keys() & ids]
        if {w.key for w in fed if w.prefers or w.key == key} == {key}:
            yield device


def competitors(facts: Facts) -> Iterator[Finding]:
    """Report irqbalance and tuned where they may undo napictl's settings."""
    irqbalance = [service for service in facts.survey.services if service["name"] == "irqbalance"]
    unruly = any(not service.get("napictl-policy") for service in irqbalance)
    tuned = any(service["name"] == "tuned" for service in facts.survey.services)
    for device in facts.devices:
        pinned = bool(facts.pinned & device.irqs.keys())
        if unruly and pinned:
            yield Finding(
                "irqbalance-competes",
                "warning",
                device.name,
                "irqbalance runs without napictl's policy script, and will move the pinned IRQs",
                IRQBALANCE_FIX,
            )
        elif (
            irqbalance
            and device.irqs
            and not pinned
            and any(n.suspend_timeout for n in device.napis)
        ):
            yield Finding(
                "irqbalance-competes",
                "info",
                device.name,
                "irqbalance may move its IRQs away from the workers, as they are not pinned",
                f"give each queue its worker's CPU with '{napictl('pin')}'",
            )
        if tuned and (pinned or _has_own_values(device)):
            moved = any(
                c.subject == device.key and kind_of(c.setting).group == "cpus" for c in facts.drift
            )
            yield Finding(
                "tuned-competes",
                "warning" if moved else "info",
                device.name,
                "tuned is running, and its profile may rewrite IRQ affinities, channels and sysfs "
                "values" + ("; some pins have moved" if moved else ""),
                "take this device out of the profile that 'tuned-adm active' names, or stop tuned",
            )


def forgetful_drivers(facts: Facts) -> Iterator[Finding]:
    """Report settings that a driver will lose, if no daemon runs to put them back."""
    for device in () if facts.daemon or facts.recorded else facts.devices:
        clauses = []
        for (event, certain), group in grouped(_at_risk(device, facts), lambda r: r[1:]).items():
            lost = " and ".join(what for what, _, _ in group)
            when = "the link restarts or " * (event == "open") + "its channels change"
            clauses.append(f"{'forgets' if certain else 'may forget'} the {lost} when {when}")
        if clauses:
            yield Finding(
                "settings-not-kept",
                "info",
                device.name,
                f"{device.driver or 'its driver'} {', and '.join(clauses)}; "
                "no daemon is running to put them back",
                systemctl("enable", "--now", "napictl"),
            )


def _at_risk(device: Device, facts: Facts) -> Iterator[tuple[str, Event, bool]]:
    """Yield each setting that a device will lose: its name, the event, and whether it is sure."""
    known = lookup(device.driver).losses
    losses = known or Losses(napis="open")
    pinned = {number: irq.cpus for number, irq in device.irqs.items() if number in facts.pinned}
    threads = any(n.thread_cpus and n.thread_cpus == pinned.get(n.irq or 0) for n in device.napis)
    xps = any(q.cpu_map and q.cpu_map == pinned.get(q.irq or 0) for q in device.tx.values())
    usual = device.device_wide.get(THREADED.name)
    threaded = any(napi.values.get(THREADED.name) != usual for napi in device.napis)
    # Only recent kernels have `threaded` for each NAPI. Features don't tell the others apart.
    is_recent = THREADED.name in device.kernel.per_napi
    risks: list[tuple[bool, str, Event | None, KeptBy | None]] = [
        (_has_own_values(device), "NAPI values", losses.napis, losses.values_kept_by),
        # Disabling a NAPI ends it, even where the NAPI itself stays.
        (threaded and is_recent, "threaded mode", "open", losses.values_kept_by),
        (bool(pinned), "IRQ pins", losses.irq_cpus, losses.irq_cpus_kept_by),
        (xps, "XPS maps", losses.xps, None),
        (threads, "threads' CPUs", losses.napis, None),
    ]
    for is_set, what, event, kept_by in risks:
        if is_set and event and kept_by != "napi-set" and not (kept_by and is_recent):
            yield what, event, bool(known) and not (kept_by and device.kernel.per_napi)


def _has_own_values(device: Device) -> bool:
    """True if a NAPI's values differ from the defaults that a new one would get."""
    return any(
        (napi.values.get(setting.name) or 0) != (device.device_wide.get(setting.name) or 0)
        for napi in device.napis
        for setting in (DEFER, GRO_FLUSH, SUSPEND)
    )


def gaps(facts: Facts) -> Iterator[Finding]:
    """Report what could not be checked."""
    for what, why, hint in dict.fromkeys(facts.gaps):
        yield Finding("not-checked", "info", None, f"could not check {what}: {why}", hint)
