"""Interfaces that share vectors: ports and representors of a PCI function, NICs on one line."""

import re
from collections.abc import Iterable
from dataclasses import replace

from napictl.core.model import Device, Sibling
from napictl.nic.drivers import lookup


def among_siblings(device: Device, others: Iterable[Device]) -> Device:
    """Return a device with its siblings, and without the vectors that serve only them."""
    sharing = [
        other
        for other in others
        if (other.pci and other.pci == device.pci) or not other.irqs.keys().isdisjoint(device.irqs)
    ]
    if not sharing:
        return device
    theirs = {number for other in sharing for number in other.queue_irqs}
    if any(map(_is_unmapped, sharing)) and not _is_unmapped(device):
        patterns = lookup(device.driver).queue_names  # any queue vector may be that sibling's
        for irq in device.irqs.values():
            if any(re.fullmatch(pattern, name) for pattern in patterns for name in irq.names):
                theirs.add(irq.number)
    theirs -= device.queue_irqs
    return replace(
        device,
        irqs={number: irq for number, irq in device.irqs.items() if number not in theirs},
        siblings=tuple(
            Sibling(o.key, o.name, o.queue_irqs, o.up is not False and _is_unmapped(o))
            for o in sharing
        ),
    )


def _is_unmapped(device: Device) -> bool:
    """True if the IRQ of one of its RX queues is unknown."""
    return any(queue.irq is None for queue in device.rx.values())
