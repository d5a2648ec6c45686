"""Synthetic hosts whose interfaces have no PCI function to themselves, and that take writes."""

import json

from napictl.host.recorded import RecordedHost
from tests.support import memory
from tests.support.hosts import SyntheticHost

BDF = "0000:3b:00.0"
PCI = f"/sys/devices/pci0000:00/{BDF}"


class PortsHost(SyntheticHost):
    def port(self, name, irqs, device=PCI, driver="mlx5_core", **attributes):
        """An interface with a queue for each of `irqs`; None is one that netlink doesn't link."""
        ifindex = self.link(name, device, **attributes)
        self.symlinks[f"{self.paths[name]}/device"] = "../.."
        self.symlinks[f"{device}/driver"] = f"/sys/bus/any/drivers/{driver}"
        for queue, irq in enumerate(irqs):
            self._queue(name, ifindex, queue, irq)

    def handler(self, action):
        """An IRQ that sysfs lists for no device."""
        irq = self.vector(PCI, action)
        del self.files[f"{PCI}/msi_irqs/{irq}"]
        return irq

    def install(self, monkeypatch, folder):
        host = WritableHost(json.loads(self.save(folder).read_text()))
        return memory.install(monkeypatch, folder, host)


class WritableHost(RecordedHost):
    def __init__(self, document):
        super().__init__(document)
        self.writes = []

    def write(self, path, text, ifindex=None):
        if ifindex:
            path = self._real(f"/sys/class/net/{self.netlink('link', ifindex)[0]['name']}/{path}")
        self.writes.append(path)
        self._files[path] = f"{text}\n"
        if path.endswith("smp_affinity_list"):
            self._files[path.replace("smp", "effective")] = f"{text[0]}\n"

    def rescan_irqbalance(self):
        pass

    def cpus(self, *irqs):
        return [self.read(f"/proc/irq/{irq}/smp_affinity_list").strip() for irq in irqs]
