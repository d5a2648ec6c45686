"""Synthetic snapshots, for hardware that we lack."""

import json
import posixpath

from napictl.core.cpuset import format_list, format_mask

CPU = "/sys/devices/system/cpu"
SETTINGS = {"defer-hard-irqs": 0, "gro-flush-timeout": 0, "irq-suspend-timeout": 0}


class SyntheticHost:
    """`kernel` is what netlink offers: "6.1" (nothing), "6.12" (lists), or "6.13" (napi-set)."""

    def __init__(self, cpus=8, nodes=1, offline=(), isolated=(), siblings=False, kernel="6.13"):
        self.kernel = kernel
        self.cpus = range(cpus)
        self.files = {
            f"{CPU}/possible": format_list(self.cpus) + "\n",
            f"{CPU}/online": format_list(set(self.cpus) - set(offline)) + "\n",
            f"{CPU}/isolated": format_list(isolated) + "\n",
        }
        for node in range(nodes):
            own = self.cpus[node * cpus // nodes : (node + 1) * cpus // nodes]
            self.files[f"/sys/devices/system/node/node{node}/cpulist"] = format_list(own) + "\n"
        for cpu in self.cpus:
            core = {cpu, cpu ^ 1} if siblings else {cpu}
            self.files[f"{CPU}/cpu{cpu}/topology/thread_siblings_list"] = format_list(core) + "\n"
        self.symlinks, self.modes, self.services = {}, {}, []
        self.netlink = {"link": []} if kernel == "6.1" else {"link": [], "napi": [], "queue": []}
        self.paths = {}
        self._irq, self._napi = 100, 8193

    def link(self, name, folder="/sys/devices/virtual", **attributes):
        """Returns its ifindex."""
        ifindex = len(self.netlink["link"]) + 2
        self.netlink["link"].append({"ifindex": ifindex, "name": name, "up": True, **attributes})
        path = self.paths[name] = f"{folder}/net/{name}"
        self.symlinks[f"/sys/class/net/{name}"] = posixpath.relpath(path, "/sys/class/net")
        self.files[f"{path}/ifindex"] = f"{ifindex}\n"
        for file in ("napi_defer_hard_irqs", "gro_flush_timeout", "threaded"):
            self.files[f"{path}/{file}"] = "0\n"
        return ifindex

    def nic(self, name, queues=4, node=-1, bus=None, driver="ice", linked=True, **attributes):
        """A NIC with one vector for each queue, and one more. Returns its queues' IRQs."""
        address = f"0000:{bus or len(self.paths) + 1:02x}:00.0"
        pci = f"/sys/devices/pci0000:00/{address}"
        ifindex = self.link(name, pci, **attributes)
        self.symlinks[f"{self.paths[name]}/device"] = "../.."
        self.symlinks[f"{pci}/driver"] = f"../../../bus/pci/drivers/{driver}"
        self.files[f"{pci}/numa_node"] = f"{node}\n"
        self.vector(pci, f"{driver}-{address}:misc")
        irqs = [self.vector(pci, f"{driver}-{name}-TxRx-{queue}") for queue in range(queues)]
        for queue, irq in enumerate(irqs):
            self._queue(name, ifindex, queue, irq if linked else None)
        return irqs

    def vector(self, pci, action):
        self._irq += 1
        self.files[f"{pci}/msi_irqs/{self._irq}"] = "msix\n"
        self.files[f"/sys/kernel/irq/{self._irq}/actions"] = f"{action}\n"
        self.route(self._irq, format_list(self.cpus), "0")
        return self._irq

    def route(self, irq, cpus, effective=None):
        self.files[f"/proc/irq/{irq}/smp_affinity_list"] = f"{cpus}\n"
        self.files[f"/proc/irq/{irq}/effective_affinity_list"] = f"{effective or cpus}\n"

    def _queue(self, name, ifindex, queue, irq):
        folder = f"{self.paths[name]}/queues"
        self.files[f"{folder}/rx-{queue}/rps_cpus"] = format_mask([]) + "\n"
        self.files[f"{folder}/tx-{queue}/xps_cpus"] = format_mask([]) + "\n"
        if self.kernel == "6.1":
            return
        napi = {"id": self._napi, "ifindex": ifindex, "irq": irq}
        self.netlink["napi"].append(napi | (SETTINGS if self.kernel == "6.13" else {}))
        for kind in ("rx", "tx"):
            entry = {"id": queue, "ifindex": ifindex, "type": kind}
            self.netlink["queue"].append(entry | {"napi-id": self._napi if irq else 0})
        self._napi += 1

    def save(self, folder):
        keys = ("files", "symlinks", "modes", "netlink", "services")
        path = folder / "host.json"
        path.write_text(json.dumps({"version": 1} | {key: getattr(self, key) for key in keys}))
        return path
