"""A host in memory that takes writes, for testing the engine without a kernel."""

import errno
import time
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field

from napictl.core.cpuset import format_list
from napictl.host.recorded import RecordedHost
from tests.support.flows import NTUPLE, Flows
from tests.support.hosts import SETTINGS, SyntheticHost

UNIT, PID = "demo.service", 4000
_FRESH = SETTINGS | {"threaded": 0}
_ETHTOOL = {
    "rings": {"rx": 256, "tx": 256, "rx-max": 4096, "tx-max": 1024},
    "coalesce": {"rx-usecs": 50, "tx-usecs": 50, "rx-max-frames": 0, "tx-max-frames": 0}
    | {"use-adaptive-rx": 1, "use-adaptive-tx": 1},
    "features": {"hw": ["rx-gro", "rx-lro"], "wanted": ["rx-gro"], "active": ["rx-gro"]},
}


@dataclass
class Nic:
    link: dict
    path: str
    irqs: list
    count: int
    keeps: bool  # its NAPIs' values over a restart
    napis: list = field(default_factory=list)  # for as many queues as it can have
    absent_for: int = 0  # reads until the NAPIs appear
    ethtool: dict = field(default_factory=lambda: deepcopy(_ETHTOOL))
    flows: Flows = field(default_factory=Flows)


class MemoryHost(RecordedHost):
    """eth0 keeps its NAPI values when it restarts, and eth1 doesn't. demo.service has one epoll.

    Both round rings up to a multiple of 32. A change of channels takes eth1's rings back to 256,
    and one of rings its coalescing back to the default.
    """

    namespace = "1.1"
    is_snapshot = False

    def __init__(self, queues=2, most=3, names=("eth0", "eth1")):
        machine, self.nics, self._ids = SyntheticHost(), {}, iter(range(9000, 10**6))
        for name in names:
            irqs = machine.nic(name, most, bus=len(self.nics) + 1)
            link = machine.netlink["link"][-1]
            for queue in range(most):
                machine.files[f"{machine.paths[name]}/queues/rx-{queue}/rps_flow_cnt"] = "0\n"
            self.nics[name] = Nic(link, machine.paths[name], irqs, queues, name == "eth0")
        machine.files[f"/sys/fs/cgroup/system.slice/{UNIT}/cgroup.procs"] = f"{PID}\n"
        epoll = {"fd": 3, "file": 0, "prefer-busy-poll": 0, "busy-poll-usecs": 0}
        process = {
            "pid": PID,
            "started": 1,
            "name": "demo",
            "epolls": [epoll | {"busy-poll-budget": 0}],
        }
        files = {key: getattr(machine, key) for key in ("files", "symlinks", "modes", "services")}
        super().__init__({"version": 1, "processes": [process], **files})
        self.rescans = self.reset_delay = 0
        for nic in self.nics.values():
            nic.napis = [dict(_FRESH) for _ in range(most)]
            self.restart(nic)

    def restart(self, nic):
        for napi in nic.napis:
            napi |= {"id": next(self._ids)} | ({} if nic.keeps else _FRESH)
            self._thread(napi, renew=True)

    def set_link(self, name, up):
        if up and not self.nics[name].link["up"]:
            self.restart(self.nics[name])
        self.nics[name].link["up"] = up

    def values(self):
        """All that a command can change, whether or not the link is up to show it."""
        found = {UNIT: dict(self._processes[0]["epolls"][0])}
        for name, nic in self.nics.items():
            found[f"{name} ethtool"] = deepcopy(nic.ethtool)
            found[f"{name} flows"] = nic.flows.values(nic.count)
            found[name] = [
                (
                    [napi[setting] for setting in _FRESH],
                    self._files[f"/proc/irq/{irq}/smp_affinity_list"].strip(),
                    self._files[f"{nic.path}/queues/tx-{queue}/xps_cpus"].strip(),
                    self._files[f"{nic.path}/queues/rx-{queue}/rps_cpus"].strip(),
                    self._files[f"{nic.path}/queues/rx-{queue}/rps_flow_cnt"].strip(),
                    self._files.get(f"/proc/{napi.get('pid')}/status"),
                    self._files.get(f"/proc/{napi.get('pid')}/stat", "").split()[-2:],
                )
                for queue, (napi, irq) in enumerate(
                    zip(nic.napis[: nic.count], nic.irqs, strict=False)
                )
            ]
        return found

    def netlink(self, kind, ifindex=None):
        nics = [nic for nic in self.nics.values() if ifindex in (None, nic.link["ifindex"])]
        if kind == "link":
            return [dict(nic.link) for nic in nics]
        if kind == "napi-set-policy":
            return [{"name": name, "max": 1} for name in _FRESH]
        if kind == "features":
            return [n.flows.among(n.ethtool[kind]) | {"ifindex": n.link["ifindex"]} for n in nics]
        if kind in _ETHTOOL:
            return [deepcopy(nic.ethtool[kind]) | {"ifindex": nic.link["ifindex"]} for nic in nics]
        if kind in Flows.KINDS:
            entries = ((nic, e) for nic in nics for e in nic.flows.read(kind, nic.count))
            return [entry | {"ifindex": nic.link["ifindex"]} for nic, entry in entries]
        listers = {"napi": self._napis, "queue": self._queues, "channels": self._channels}
        if kind not in listers:
            return None
        return [e | {"ifindex": nic.link["ifindex"]} for nic in nics for e in listers[kind](nic)]

    def _live(self, nic):
        return nic.napis[: nic.count] if nic.link["up"] and not nic.absent_for else []

    def _napis(self, nic):
        found = [napi | {"irq": irq} for napi, irq in zip(self._live(nic), nic.irqs, strict=False)]
        nic.absent_for = max(nic.absent_for - 1, 0)
        return found

    def _queues(self, nic):
        ids = [napi["id"] for napi in self._live(nic)] or [0] * nic.count
        return [{"id": n, "type": t, "napi-id": i} for n, i in enumerate(ids) for t in ("rx", "tx")]

    def _channels(self, nic):
        return [{"combined-count": nic.count, "combined-max": len(nic.napis)}]

    def netlink_set(self, kind, entry):
        if kind in Flows.KINDS:
            nic = self._nic(entry["ifindex"])
            nic.flows.write(kind, entry, nic.count)
            return
        if NTUPLE in entry.get("wanted", ()):
            self._nic(entry["ifindex"]).flows.set_ntuple(entry["wanted"][NTUPLE])
            return
        if kind == "channels":
            nic = self._nic(entry["ifindex"])
            nic.flows.require_within(entry["combined-count"])
            nic.count, nic.absent_for = entry["combined-count"], self.reset_delay
            self._reset(nic, losing="rings")
            return
        if kind in _ETHTOOL:
            self._set_ethtool(self._nic(entry.pop("ifindex")), kind, entry)
            return
        napis = {napi["id"]: napi for nic in self.nics.values() for napi in self._live(nic)}
        if entry["id"] not in napis:
            raise OSError(errno.ENOENT, "no such NAPI")
        napis[entry["id"]] |= entry
        self._thread(napis[entry["id"]])

    def _set_ethtool(self, nic, kind, entry):
        held = nic.ethtool[kind]
        if kind == "rings":
            held |= {ring: -(-size // 32) * 32 for ring, size in entry.items()}
            self._reset(nic, losing="coalesce")
        elif kind == "features":
            wanted = {name: name in held["active"] for name in held["hw"]} | entry["wanted"]
            held["active"] = held["wanted"] = [name for name, on in wanted.items() if on]
        else:
            held |= entry

    def _reset(self, nic, losing):
        self.restart(nic)
        if not nic.keeps:
            nic.ethtool[losing] = deepcopy(_ETHTOOL[losing])

    def _thread(self, napi, renew=False):
        if renew or not napi["threaded"]:
            napi.pop("pid", None)
        if napi["threaded"] and "pid" not in napi:
            napi["pid"] = next(self._ids)
            self.set_affinity(napi["pid"], range(8))
            self.set_scheduler(napi["pid"], 0, 0)

    def _nic(self, ifindex):
        return next(nic for nic in self.nics.values() if nic.link["ifindex"] == ifindex)

    def write(self, path, text, ifindex=None):
        path = f"{self._nic(ifindex).path}/{path}" if ifindex else path
        if path not in self._files:
            raise OSError(errno.ENOENT, "no such file")
        self._files[path] = f"{text}\n"
        if path.endswith("smp_affinity_list"):
            self._files[path.replace("smp", "effective")] = f"{text[0]}\n"

    def set_affinity(self, thread, cpus):
        self._files[f"/proc/{thread}/status"] = f"Cpus_allowed_list:\t{format_list(cpus)}\n"

    def set_scheduler(self, thread, policy, priority):
        self._files[f"/proc/{thread}/stat"] = f"{thread} (napi/eth) {'0 ' * 37}{priority} {policy}"

    def set_epoll(self, pid, started, fd, numbers):
        self._processes[0]["epolls"][0] |= numbers

    def rescan_irqbalance(self):
        self.rescans += 1


class Clock:
    """Stands in for the monotonic clock. Sleeping takes no time."""

    def __init__(self, monkeypatch):
        self.now_ns = 10**12
        monkeypatch.setattr(time, "monotonic_ns", lambda: self.now_ns)
        monkeypatch.setattr(time, "monotonic", lambda: self.now_ns / 1e9)
        monkeypatch.setattr(time, "sleep", self.advance)

    def advance(self, seconds):
        self.now_ns += int(seconds * 1e9)


def install(monkeypatch, folder, host=None):
    """Point every command at a MemoryHost, and at a journal and profiles in `folder`."""
    host = host or MemoryHost()
    (folder / "napictl.d").mkdir()
    monkeypatch.setattr("napictl.host.live.LiveHost.named", lambda name: nullcontext(host))
    monkeypatch.setattr("napictl.state.folder.FOLDER", folder / "run")
    monkeypatch.setattr("napictl.profile.files.FOLDERS", [str(folder / "napictl.d")])
    for name in ("arm", "disarm"):
        monkeypatch.setattr(f"napictl.host.timer.{name}", lambda *arguments: None)
    return host
