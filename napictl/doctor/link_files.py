"""Checks for systemd .link files from which udev sets the same things as napictl."""

import posixpath
import re
from collections.abc import Iterator

from napictl.core.model import Device
from napictl.core.settings import Value
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding, Severity
from napictl.host.base import Host

# The keys of [Link], and our names for what they set.
SETTINGS = {
    "CombinedChannels": "channels",
    "RxChannels": "channels",
    "TxChannels": "channels",
    "RxBufferSize": "rx-ring",
    "TxBufferSize": "tx-ring",
    "GenericReceiveOffload": "gro",
    "LargeReceiveOffload": "lro",
    "NTupleFilter": "ntuple",
    "RxCoalesceSec": "rx-usecs",
    "TxCoalesceSec": "tx-usecs",
    "RxMaxCoalescedFrames": "rx-frames",
    "TxMaxCoalescedFrames": "tx-frames",
    "UseAdaptiveRxCoalesce": "adaptive-rx",
    "UseAdaptiveTxCoalesce": "adaptive-tx",
    "ReceivePacketSteeringCPUMask": "rps-cpus",
    "IRQAffinityPolicy": "irq-cpus",
}
_FOLDERS = [f"{top}/systemd/network" for top in ("/etc", "/run", "/usr/local/lib", "/usr/lib")]
_SPELLINGS = {"on": ("1", "yes", "true"), "off": ("0", "no", "false"), "": ("disable",)}


def competing_files(facts: Facts) -> Iterator[Finding]:
    """Report .link files that set what napictl sets; a warning if they ask for other values."""
    for device in facts.devices:
        if not (assigned := _assigned(facts.survey.host, device)):
            continue
        wanted = _wanted(facts, device)
        contested = [
            key
            for key, (_, text) in assigned.items()
            if any(name == SETTINGS[key] and not _agrees(key, text, v) for name, v in wanted)
        ]
        shown = {key: assigned[key] for key in contested or assigned}
        paths = " and ".join(dict.fromkeys(path for path, _ in shown.values()))
        lines = ", ".join(f"{key}={text}" for key, (_, text) in shown.items())
        message = f"udev sets {lines} from {paths} whenever the device appears or is renamed"
        if contested:
            settings = ", ".join(dict.fromkeys(SETTINGS[key] for key in contested))
            message += f", against what a profile or an override asks for {settings}"
        fix = f"keep each value in one place, {paths} or a profile"
        severity: Severity = "warning" if contested else "info"
        yield Finding("link-file-competes", severity, device.name, message, fix)


def _wanted(facts: Facts, device: Device) -> set[tuple[str, Value]]:
    last = {(w.setting, w.slot): w.value for w in facts.wanted if w.subject == device.key}
    return {(setting, value) for (setting, _), value in last.items() if value is not None}


def _agrees(key: str, text: str, value: Value) -> bool:
    """True if a .link file's text plainly means this value. A time without a unit is in seconds."""
    if key.endswith("Sec"):
        return text.replace(" ", "") == f"{value}us" or text == str(value) == "0"
    return text.lower() in (str(value), *_SPELLINGS.get(str(value), ()))


def _assigned(host: Host, device: Device) -> dict[str, tuple[str, str]]:
    """Map each key to the file and the text of its last assignment, unless that is empty."""
    assigned = {}
    for path in _files(host, device):
        section = ""
        for line in map(str.strip, (host.read(path) or "").splitlines()):
            key, _, text = map(str.strip, line.partition("="))
            section = line if line.startswith("[") else section
            if section == "[Link]" and key in SETTINGS:
                assigned[key] = (path, text)
    return {key: (path, text) for key, (path, text) in assigned.items() if text}


def _files(host: Host, device: Device) -> list[str]:
    """List the .link file that udev chose for a device, and its drop-ins.

    It goes by udev's record, as [Match] needs facts that only udev has.
    """
    record = host.read(f"/run/udev/data/n{device.ifindex}") or ""
    udev = dict(re.findall(r"^E:(\w+)=(.*)", record, re.M))
    # In another network namespace, that ifindex is another device's.
    key, own = ("ID_PATH", device.pci) if device.pci else ("ID_NET_DRIVER", device.driver)
    if not (path := udev.get("ID_NET_LINK_FILE")) or (key in udev and str(own) not in udev[key]):
        return []
    folders = [f"{folder}/{posixpath.basename(path)}.d" for folder in reversed(_FOLDERS)]
    drop_ins = {name: f"{folder}/{name}" for folder in folders for name in host.listdir(folder)}
    return [path, *(drop_ins[name] for name in sorted(drop_ins) if name.endswith(".conf"))]
