"""A guest's NICs, found by PCI id so that they outlive a rename or a driver rebind."""

import subprocess
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.lab.network import LINKS, Link

READY_SECONDS = 30


@dataclass(frozen=True)
class Nic(Link):
    @cached_property
    def pci(self) -> str:
        """The PCI address, such as 0000:00:02.0."""
        for device in Path("/sys/bus/pci/devices").iterdir():
            if f"PCI_ID={self.pci_id}\n" in (device / "uevent").read_text():
                return device.name
        raise LookupError(f"the {self.driver} NIC is not on the PCI bus")

    @property
    def name(self) -> str:
        """The interface's name at this moment."""
        device = Path("/sys/bus/pci/devices", self.pci)
        for interface in (*device.glob("net/*"), *device.glob("virtio*/net/*")):
            return interface.name
        raise LookupError(f"the {self.driver} NIC has no interface")

    def configure(self) -> None:
        """Give the link its address and set it up. Repeating this changes nothing."""
        name = self.name
        steps = f"address replace {self.address}/24 dev {name}\nlink set {name} up\n"
        subprocess.run(["ip", "-batch", "-"], input=steps, text=True, check=True)

    def wait_ready(self) -> None:
        """Return once the outside answers through this link."""
        deadline = time.monotonic() + READY_SECONDS
        ping = ["ping", "-n", "-c1", "-W0.5", self.peer]
        while subprocess.run(ping, capture_output=True).returncode:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{self.peer} does not answer through {self.driver}")
            time.sleep(0.1)


NICS = {link.driver: Nic(**vars(link)) for link in LINKS}
