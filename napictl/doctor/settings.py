"""Checks of the kernel, and of each NAPI's values on their own."""

from collections import defaultdict
from collections.abc import Iterator

from napictl.core.commands import napictl
from napictl.core.model import NEWER_KERNEL, Napi, Values
from napictl.core.polling import DEFER, GRO_FLUSH, SUSPEND
from napictl.core.units import MS, format_duration
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import place, set_napis
from napictl.kinds.napi import Concern, concerns

USUAL_SUSPEND_TIMEOUT = 20 * MS


def kernel_support(facts: Facts) -> Iterator[Finding]:
    """Report a kernel that can't suspend IRQs."""
    kernel = facts.kernel
    if SUSPEND.name not in kernel.per_napi and (facts.devices or not facts.recorded):
        lack = "cannot suspend IRQs" + ("" if kernel.per_napi else ", or set a single NAPI")
        message = f"this kernel {lack}; deferral for a whole device and pinning work"
        yield Finding("kernel-without-suspension", "info", None, message, NEWER_KERNEL)


def busy_poll_sysctl(facts: Facts) -> Iterator[Finding]:
    """Report net.core.busy_poll, which makes every epoll instance poll."""
    if usecs := facts.busy_poll_sysctl:
        message = (
            f"net.core.busy_poll makes every epoll instance on this host poll for up to {usecs}us "
            "before it sleeps, even with busy-poll-usecs 0. That costs CPU time and counts as "
            "busy-polled, but suspends no IRQ"
        )
        fix = "unless that is meant, set it to 0 in /etc/sysctl.d, and run 'sysctl --system'"
        yield Finding("busy-poll-sysctl", "info", None, message, fix)


def idle_devices(facts: Facts) -> Iterator[Finding]:
    """Report devices that have no receive path at present."""
    for device in facts.devices:
        if idle := device.why_idle:
            yield Finding("device-idle", "info", device.name, f"it {idle.reason}", idle.hint)


def combinations(facts: Facts) -> Iterator[Finding]:
    """Report NAPI values that are harmful or useless together."""
    for device in facts.devices:
        affected: dict[tuple[Concern, tuple[tuple[str, str], ...]], list[Napi]] = defaultdict(list)
        for napi in device.napis:
            for concern in concerns(napi.values):
                affected[concern, _remedy(concern, napi.values)].append(napi)
        for (concern, remedy), napis in affected.items():
            message = f"on {place(device, napis)}, {concern.message}"
            fix = set_napis(device, napis, **dict(remedy))
            yield Finding(concern.id, "warning", device.name, message, fix)
        if not device.kernel.lists_napis:
            for concern in concerns(device.device_wide):
                fix = napictl("set", device.name, **dict(_remedy(concern, device.device_wide)))
                yield Finding(concern.id, "warning", device.name, concern.message, fix)


def _remedy(concern: Concern, values: Values) -> tuple[tuple[str, str], ...]:
    """Return the fewest settings, with their values, that end a concern."""
    flush = GRO_FLUSH.name, "20us"
    if concern.id == "long-flush-timeout":
        return ((GRO_FLUSH.name, "200us"),)
    if concern.id in ("suspend-not-above-flush", "long-suspend-timeout"):
        suspend = SUSPEND.name, format_duration(USUAL_SUSPEND_TIMEOUT)
        too_long = int(values[GRO_FLUSH.name] or 0) >= USUAL_SUSPEND_TIMEOUT
        return (flush, suspend) if too_long else (suspend,)
    return tuple(usual for usual in ((DEFER.name, "100"), flush) if not values.get(usual[0]))


def suspend_delay(facts: Facts) -> Iterator[Finding]:
    """Report how long other traffic may wait on a suspended queue."""
    for device in facts.devices:
        if napis := [napi for napi in device.napis if napi.suspends]:
            longest = format_duration(max(n.suspend_timeout for n in napis))
            yield Finding(
                "suspend-delay",
                "info",
                device.name,
                f"on {place(device, napis)}, other traffic, ssh included, waits up to {longest} "
                "whenever the program that suspends the IRQ stalls",
                f"if that is too long, shorten {SUSPEND.name}, or steer that traffic elsewhere",
            )
