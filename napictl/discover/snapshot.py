"""Record a host: all that discovery reads, and raw facts that a later napictl may want."""

from napictl.core.model import Device
from napictl.discover.survey import Survey
from napictl.host.base import Entry, Host
from napictl.host.recorder import Recorder
from napictl.nic.passthrough import PCI_DEVICES
from napictl.registry import KINDS

_HOST_FILES = (
    "/proc/interrupts",
    "/proc/softirqs",
    "/proc/irq/default_smp_affinity",
    "/proc/sys/kernel/osrelease",
    "/proc/sys/net/core/busy_poll",
    "/proc/sys/net/core/busy_read",
    "/proc/sys/net/core/rps_sock_flow_entries",
    "/sys/devices/system/cpu/present",
    "/sys/devices/system/node/online",
)
_LINK_FILES = ("ifindex", "operstate", "flags", "type", "mtu")
_STATISTICS = ("rx_packets", "rx_missed_errors", "rx_over_errors", "rx_fifo_errors")
_PCI_FILES = ("vendor", "device", "class", "local_cpulist")
_IRQ_FILES = ("smp_affinity", "affinity_hint", "node")


def record(host: Host, macs: bool) -> Entry:
    """Return the snapshot of a host; with `macs`, it keeps their addresses."""
    recorder = Recorder(host)
    survey = Survey(recorder)
    _ = survey.cpus, survey.services
    for path in _HOST_FILES:
        recorder.read(path)
    for link in survey.links.values():
        survey.stacks.walk(link)
        if link.bus_path:
            recorder.netlink("flow-hash", link.ifindex)
            _read_all(recorder, link.path and f"{link.path}/statistics", _STATISTICS)
        _read_all(recorder, link.path, _LINK_FILES)
        _read_all(recorder, link.pci_path, _PCI_FILES)
        _read_device(survey, survey.device(link))
    for address in host.listdir(PCI_DEVICES):
        if Survey(host).passed_through(address) and (device := survey.passed_through(address)):
            _read_device(survey, device)
    return recorder.document(macs)


def _read_device(survey: Survey, device: Device) -> None:
    """Read all of a device's settings and IRQ files, so that the recorder keeps them."""
    for kind in (kind for kind in KINDS if kind.applies_to is Device):
        for setting in kind.settings:
            survey.places(device, setting.name)
    for number in device.irqs:
        _read_all(survey.host, f"/proc/irq/{number}", _IRQ_FILES)


def _read_all(recorder: Host, folder: str | None, names: tuple[str, ...]) -> None:
    for name in names if folder else ():
        recorder.read(f"{folder}/{name}")
