"""Interrupts as the guest's own files show them, apart from napictl's discovery."""

from pathlib import Path

from tests.support.running import napictl


def vectors(nic):
    """IRQ numbers by action name."""
    numbers = (int(p.name) for p in Path(f"/sys/bus/pci/devices/{nic.pci}/msi_irqs").iterdir())
    return {Path(f"/sys/kernel/irq/{n}/actions").read_text().strip(): n for n in numbers}


def counts(irq):
    return [int(n) for n in Path(f"/sys/kernel/irq/{irq}/per_cpu_count").read_text().split(",")]


def affinity(irq):
    return Path(f"/proc/irq/{irq}/smp_affinity_list").read_text().strip()


def placement(nic):
    """Everything that `pin` may touch."""
    maps = sorted(Path(f"/sys/class/net/{nic.name}/queues").glob("tx-*/xps_cpus"))
    xps = [path.read_text() for path in maps] if len(maps) > 1 else []
    return {name: affinity(irq) for name, irq in vectors(nic).items()}, xps


def shown(nic):
    [device] = napictl("show", nic.name, "--json").json["devices"]
    return device


def undo_all():
    while napictl("status", "--json").json["transactions"]:
        napictl("undo")
    napictl("apply", "--clear-overrides")
