"""Checks of what deferral does to the present traffic, from the NAPIs' measured polls."""

from collections.abc import Iterator

from napictl.core.commands import napictl
from napictl.core.model import Napi
from napictl.core.polling import DEFER
from napictl.core.polls import together
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import place, set_napis
from napictl.monitor.activity import Activity, DeviceActivity

_EMPTY_POLLS_FOR_A_PACKET = 10
_CHEAP_DEFERRAL = 2  # as defer-hard-irqs; a saturated server polls as much as with 100
# A second. Less costs nothing to speak of, and a few stray packets can bring it about.
_MANY_EMPTY_POLLS, _MANY_INTERRUPTS = 500, 100


def deferral(facts: Facts) -> Iterator[Finding]:
    """Report deferral that polls mostly in vain, or that doesn't stop the interrupts."""
    if activity := facts.measured.activity:
        for counted in activity.devices:
            yield from _empty_polls(activity, counted)
            yield from _unmasked_interrupts(activity, counted)


def _empty_polls(activity: Activity, counted: DeviceActivity) -> Iterator[Finding]:
    def is_wasteful(napi: Napi) -> bool:
        polls = counted.napis.get(napi.id)
        is_long = napi.defers and int(napi.values[DEFER.name] or 0) > _CHEAP_DEFERRAL
        return bool(
            is_long and polls and polls.empty_polls > _EMPTY_POLLS_FOR_A_PACKET * polls.packets
        )

    device = counted.device
    napis = [napi for napi in device.napis if is_wasteful(napi)]
    polls = together(counted.napis[napi.id] for napi in napis)
    if (empty := activity.per_second(polls.empty_polls) or 0) >= _MANY_EMPTY_POLLS:
        yield Finding(
            "empty-polls",
            "warning",
            device.name,
            f"on {place(device, napis)}, deferral polls in vain {empty:.0f} times a second, for "
            f"{activity.per_second(polls.packets):.0f} packets. Each time takes a timer interrupt",
            # Of the others too, as the next client may use any queue.
            set_napis(
                device,
                [n for n in device.napis if any(n.values == other.values for other in napis)],
                defer_hard_irqs=str(_CHEAP_DEFERRAL),
            ),
        )


def _unmasked_interrupts(activity: Activity, counted: DeviceActivity) -> Iterator[Finding]:
    """Report more interrupts than there can be if each masks the IRQ until deferral ends."""
    device, fired = counted.device, activity.per_second(counted.rx_interrupts) or 0
    if not (counted.polls and fired >= _MANY_INTERRUPTS and any(n.defers for n in device.napis)):
        return
    if fired > 2 * (unmasked := activity.per_second(counted.polls.unmaskings) or 0):
        yield Finding(
            "interrupts-despite-deferral",
            "warning",
            device.name,
            f"its queues defer their IRQs, yet they interrupt {fired:.0f} times a second, where "
            f"deferral allows {unmasked:.0f}. The driver doesn't keep them masked, or something "
            "else shares them, so deferral's timer only adds to the interrupts",
            napictl("set", device.name, preset="base"),
        )
