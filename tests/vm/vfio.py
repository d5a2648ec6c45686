"""Stands in for a virtual machine that is given the e1000e: it enables MSI-X and takes IRQs."""

import fcntl
import os
import select
import struct
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

VECTORS = 3
PATIENCE_S = 60

_SET_IOMMU, _SET_CONTAINER, _GET_DEVICE_FD, _SET_IRQS = 0x3B66, 0x3B68, 0x3B6A, 0x3B6E
_TYPE1_IOMMU, _MSIX, _TRIGGER_EVENTFDS = 1, 2, 0x24
_PCI_COMMAND, _MEMORY_AND_BUS_MASTER = (7 << 40) + 4, 0x6
# The 82574's registers: causes read, set and unmasked, and their vectors.
_ICR, _ICS, _IMS, _IVAR = 0xC0, 0xC8, 0xD0, 0xE4
_RX_QUEUE_0, _VALID = 1 << 20, 0x8


@contextmanager
def bound_to_vfio(nic):
    def bind(driver):
        (device / "driver/unbind").write_text(nic.pci)
        (device / "driver_override").write_text(f"{driver}\n")
        Path("/sys/bus/pci/drivers_probe").write_text(nic.pci)

    device = Path("/sys/bus/pci/devices", nic.pci)
    if not Path("/sys/bus/pci/drivers/vfio-pci").exists():
        subprocess.run(["modprobe", "--all", "vfio-pci", "vfio_iommu_type1"], check=True)
    bind("vfio-pci")
    try:
        yield
    finally:
        bind("")
        nic.configure()


@contextmanager
def running_guest(address):
    """Gives a function that makes the NIC raise one vector, and waits for its arrival."""

    def owned(fd):
        stack.callback(os.close, fd)
        return fd

    def write(register, value):
        os.pwrite(device, struct.pack("I", value), register)

    def fire(vector):
        with suppress(BlockingIOError):  # the NIC may have repeated the last one
            os.eventfd_read(events[vector])
        write(_IVAR, _VALID | vector)
        write(_ICR, 0xFFFFFFFF)
        write(_IMS, _RX_QUEUE_0)
        write(_ICS, _RX_QUEUE_0)
        assert select.select([events[vector]], [], [], PATIENCE_S)[0]

    number = Path("/sys/bus/pci/devices", address, "iommu_group").resolve().name
    with ExitStack() as stack:
        container = owned(os.open("/dev/vfio/vfio", os.O_RDWR))
        group = owned(os.open(f"/dev/vfio/{number}", os.O_RDWR))
        fcntl.ioctl(group, _SET_CONTAINER, struct.pack("i", container))
        fcntl.ioctl(container, _SET_IOMMU, _TYPE1_IOMMU)
        device = owned(fcntl.ioctl(group, _GET_DEVICE_FD, bytearray(f"{address}\0".encode())))
        os.pwrite(device, struct.pack("H", _MEMORY_AND_BUS_MASTER), _PCI_COMMAND)
        events = [owned(os.eventfd(0, os.EFD_NONBLOCK)) for _ in range(VECTORS)]
        header = (20 + 4 * VECTORS, _TRIGGER_EVENTFDS, _MSIX, 0, VECTORS)
        fcntl.ioctl(device, _SET_IRQS, struct.pack(f"5I{VECTORS}i", *header, *events))
        yield fire
