"""QEMU's command line, inside a network namespace that holds the taps."""

import os
import subprocess
from pathlib import Path

from tests.lab import emulator
from tests.lab.cache import CACHE
from tests.lab.network import LINKS, Link
from tests.lab.plan import Machine
from tests.lab.shell import LabError, say

MEMORY_MB = 2048
PROBE_SECONDS = 10
COMMON = ["-nodefaults", "-display", "none", "-m", str(MEMORY_MB)]
KVM = ["-accel", "kvm", "-cpu", "host"]
# A plain CPU: the features of `max` are slow to emulate, and test nothing of ours.
TCG_CPU = "qemu64,+popcnt,+ssse3,+sse4.1,+sse4.2,+rdrand,+rdtscp,+arat"
TCG = ["-accel", "tcg,thread=multi"]


def accelerator(kernel: Path, initramfs: Path, machine: Machine) -> list[str]:
    """Choose KVM only if it runs a program: /dev/kvm can exist and not work."""
    if machine.nested:
        # The machine may be a guest itself, and few hypervisors are tested three deep.
        return [*TCG, "-cpu", f"{TCG_CPU},+svm,+npt"]
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    memo = CACHE / f"kvm-{boot_id}"
    if not memo.exists():
        works = os.access("/dev/kvm", os.R_OK | os.W_OK) and _boots(KVM, kernel, initramfs)
        say("KVM works" if works else "KVM does not work here: emulating")
        memo.write_text("yes" if works else "no")
    return KVM if memo.read_text() == "yes" else [*TCG, "-cpu", TCG_CPU]


def _boots(accel: list[str], kernel: Path, initramfs: Path) -> bool:
    append = "console=ttyS0 quiet panic=-1 rdinit=/busybox -- expr 123456 + 1"
    argv = [
        *emulator.command(),
        *COMMON,
        *accel,
        "-M",
        "q35",
        "-smp",
        "2",
        "-no-reboot",
        "-serial",
        "stdio",
    ]
    argv += ["-kernel", f"{kernel}/vmlinuz", "-initrd", str(initramfs), "-append", append]
    try:
        done = subprocess.run(argv, input=b"", capture_output=True, timeout=PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return b"123457" in done.stdout


def command(machine: Machine, options: list[str]) -> list[str]:
    """Return a command that becomes QEMU, and that ends when its parent does."""
    steps = ["ip link set lo up", *(step for link in LINKS for step in _tap(link)), 'exec "$@"']
    wrapper = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "sh", "-ec", "\n".join(steps)]
    nics = [word for link in LINKS for word in _nic(link, machine)]
    return [*wrapper, "sh", *emulator.command(), *COMMON, *_board(machine), *nics, *options]


def boot_options(name: str, kernel: Path, initramfs: Path, machine: Machine) -> list[str]:
    # Level 5 is the lowest that lets warnings reach the console.
    append = ["console=ttyS0 loglevel=5 mitigations=off no_timer_check cryptomgr.notests"]
    append += ["tsc=reliable", f"lab.kernel={name}", machine.append]
    # Each of 512 legacy terminals would be a unit, which systemd loads again at every reload.
    append.append("pty.legacy_count=0")
    if machine.iommu:
        append.append("intel_iommu=on iommu=pt")
    if machine.systemd:
        append.append("systemd.wants=lab.service systemd.show_status=error -- /sbin/init")
    else:
        append.append("-- /opt/lab/plain-init")
    return ["-kernel", f"{kernel}/vmlinuz", "-initrd", str(initramfs), "-append", " ".join(append)]


def disk(image: Path) -> list[str]:
    """Attach a disk whose changes last until QEMU exits."""
    drive = f"file={_escape(image)},id={image.stem},format=raw,if=none,snapshot=on"
    return ["-drive", drive, "-device", f"virtio-blk-pci,drive={image.stem},bus=pcie.0"]


def share(tag: str, directory: Path, writable: bool = False) -> list[str]:
    options = f"id={tag},security_model=none,readonly={'off' if writable else 'on'}"
    device = f"virtio-9p-pci,fsdev={tag},mount_tag={tag},bus=pcie.0"
    return ["-fsdev", f"local,path={_escape(directory)},{options}", "-device", device]


def _escape(path: Path) -> str:
    return str(path).replace(",", ",,")


def _board(machine: Machine) -> list[str]:
    argv = ["-M", "q35,sata=off,smbus=off" + (",kernel-irqchip=split" if machine.iommu else "")]
    if machine.iommu:
        argv += ["-device", "intel-iommu,intremap=on"]
    if not machine.numa:
        return [*argv, "-smp", str(machine.cpus)]
    half, odd = divmod(machine.cpus, 2)
    if odd:
        raise LabError("two NUMA nodes need an even number of CPUs")
    argv += ["-smp", f"{machine.cpus},sockets=2"]
    for node in (0, 1):
        cpus = f"{node * half}-{(node + 1) * half - 1}"
        argv += ["-object", f"memory-backend-ram,id=ram{node},size={MEMORY_MB // 2}M"]
        argv += ["-numa", f"node,nodeid={node},memdev=ram{node},cpus={cpus}"]
        bridge = f"id=node{node},bus=pcie.0,bus_nr={64 * (node + 1)},numa_node={node}"
        argv += ["-device", f"pxb-pcie,{bridge}"]
    return argv


def _tap(link: Link) -> list[str]:
    return [
        f"ip tuntap add {link.tap} mode tap" + (" multi_queue" if link.queues > 1 else ""),
        # Without an IPv6 address the tap sends nothing unasked, which would skew counts.
        f"ip link set {link.tap} addrgenmode none 2>/dev/null || true",
        f"ip address add {link.peer}/24 dev {link.tap}",
        f"ip link set {link.tap} up",
    ]


def _nic(link: Link, machine: Machine) -> list[str]:
    tap = f"tap,id={link.tap},ifname={link.tap},script=no,downscript=no,queues={link.queues}"
    device = f"{link.device},netdev={link.tap},mac=52:54:00:00:00:{link.subnet:02x},romfile="
    if machine.iommu and link.driver == "virtio_net":
        device += ",iommu_platform=on"
    if not machine.numa:
        return ["-netdev", tap, "-device", f"{device},addr={link.subnet + 1}"]
    # A device takes its node from the host bridge above it.
    port = f"pcie-root-port,id=port{link.subnet},bus=node{link.node},chassis={link.subnet}"
    return ["-netdev", tap, "-device", port, "-device", f"{device},bus=port{link.subnet}"]
