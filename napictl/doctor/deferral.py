"""Checks of what deferral does to the present traffic, from the NAPIs' measured polls."""

from collections.abc import Iterator

from napictl.core.model import Napi
from napictl.core.polling import DEFER
from napictl.core.polls import Polls, together
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.doctor.fixes import place, set_napis
from napictl.monitor.activity import Activity, DeviceActivity, total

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
    """Report queues that deferral should have masked, but that interrupt for most batches.

    Each end of a deferral allows one interrupt. virtio_net lets a few more slip through.
    """
    device = counted.device
    napis = [napi for napi in device.napis if napi.defers]
    fired, polls = _of_napis(counted, {napi.id for napi in napis})
    excess = fired - polls.unmaskings if fired and polls else 0
    rate = activity.per_second(excess) or 0
    if polls and rate >= _MANY_INTERRUPTS and 2 * excess >= polls.polls_with_packets:
        yield Finding(
            "interrupts-despite-deferral",
            "warning",
            device.name,
            f"on {place(device, napis)}, {rate:.0f} interrupts a second come while deferral should "
            "hold them back. The driver doesn't keep the IRQ masked, or something else shares it, "
            "so deferral's timer only adds to the interrupts",
            set_napis(device, napis, preset="base"),
        )


def _of_napis(counted: DeviceActivity, ids: set[int]) -> tuple[int | None, Polls | None]:
    """Return the interrupts and the polls of these NAPIs, without IRQs that others share."""
    if len(ids) == len(counted.device.napis):
        return counted.rx_interrupts, counted.polls
    shared = {each.queue.irq for each in counted.queues if each.queue.napi not in ids}
    own = [each for each in counted.queues if each.queue.irq not in shared]
    fired = total({each.queue.irq: each.interrupts for each in own}.values())
    polls = {each.queue.napi: each.polls for each in own if each.polls}
    return fired, together(polls.values()) if polls else None
