"""PCI devices bound to vfio-pci: no interface and no queues, only vectors."""

import re

from napictl.core.keys import VfioKey
from napictl.core.model import Device, Irq, Kernel
from napictl.host.base import Host
from napictl.host.irqs import IrqReader, own_vectors
from napictl.nic.drivers import lookup
from napictl.nic.links import driver_of
from napictl.nic.vectors import read_numa_node

PCI_DEVICES = "/sys/bus/pci/devices"


def read_passed_through(
    host: Host, address: str, kernel: Kernel, irq_reader: IrqReader
) -> Device | None:
    """Read the device at a PCI address; None unless it is handed to a guest."""
    path = host.follow(f"{PCI_DEVICES}/{address}")
    driver = path and driver_of(host, path)
    if not lookup(driver).passes_through:
        return None
    irqs = (irq_reader.read(number) for number in own_vectors(host, path)[0])
    numbered = {index: irq for irq in irqs if (index := _index(irq, address)) is not None}
    return Device(
        key=VfioKey(address),
        name=address,
        ifindex=None,
        driver=driver,
        pci=address,
        up=None,
        numa_node=read_numa_node(host, path),
        kernel=kernel,
        irqs={irq.number: irq for _, irq in sorted(numbered.items())},
        vectors=dict(sorted(numbered.items())),
    )


def _index(irq: Irq, address: str) -> int | None:
    """Return the guest's number for an IRQ; None if its name is not this device's.

    A legacy line is shared, and may be in use for another device's guest only.
    """
    for name in irq.names:
        match = re.fullmatch(r"vfio-(?:msix?\[([0-9]{1,5})\]|intx)\((.+)\)", name)
        if match and match[2] == address:
            return int(match[1] or 0)
    return None
