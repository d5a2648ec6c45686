"""What every writer notes before it writes, the daemon included: originals and pins."""

from collections import defaultdict
from collections.abc import Sequence

from napictl.changes import EVERY_SLOT, Change, Wish
from napictl.discover.survey import APP_KEYS, Survey
from napictl.host.services import rescan_irqbalance
from napictl.journal.intent import Intent
from napictl.journal.records import Pin
from napictl.journal.store import Journal
from napictl.model import Device
from napictl.plan.knobs import by_slot, knobs, winners
from napictl.plan.restore import old_values
from napictl.settings import IRQ_CPUS


def remember_originals(journal: Journal, survey: Survey, records: Sequence[Change]) -> None:
    """Note the values that napictl is about to change for the first time."""
    stored = journal.originals()
    known = {(wish.subject, wish.setting, wish.slot) for wish in stored}
    begun = {(wish.subject, wish.setting) for wish in stored}
    # After a first change, a value found everywhere may be one of ours.
    new = [
        wish
        for wish in old_values(records)
        if (wish.subject, wish.setting, wish.slot) not in known
        and (wish.subject, wish.setting, EVERY_SLOT) not in known
        and (wish.slot != EVERY_SLOT or (wish.subject, wish.setting) not in begun)
    ]
    if new:
        journal.save_originals([*_lasting(stored, survey, {w.subject for w in new}), *new])


def _lasting(originals: list[Wish], survey: Survey, at_hand: set[str]) -> list[Wish]:
    """Without removed links and exited workers, which would pile up for ever."""
    workers = {
        (key, setting): by_slot(knobs(survey.app(key), setting))
        for key, setting in {(wish.subject, wish.setting) for wish in originals}
        if key in at_hand and key.startswith(APP_KEYS)
    }
    return [
        wish
        for wish in originals
        if not survey.has_ended(wish.subject)
        and wish.slot in (EVERY_SLOT, *workers.get((wish.subject, wish.setting), (wish.slot,)))
    ]


def pinned_slots(intent: Intent) -> dict[str, list[Wish]]:
    wishes = defaultdict(list)
    for wish in intent.wishes:
        if wish.setting == IRQ_CPUS:
            wishes[wish.subject].append(wish)
    return wishes


def publish_pins(journal: Journal, survey: Survey, intent: Intent) -> None:
    """List the IRQs that irqbalance must leave alone, and tell it if the list has changed."""
    published, pins = journal.pins(), []
    for key, wishes in pinned_slots(intent).items():
        device = survey.subject(key)
        if not isinstance(device, Device) or device.up is False:  # elsewhere, or soon back
            pins += [pin for pin in published if pin.subject == key]
            continue
        for knob, _ in winners(knobs(device, IRQ_CPUS), wishes):
            irq = device.irqs[knob.target.irq or 0]
            pins.append(Pin(irq.number, ",".join(irq.names), key))
    if sorted(pins) != published:
        journal.save_pins(sorted(pins))
        rescan_irqbalance(survey.host)
