"""The links between a guest and the outside, as both ends know them."""

from dataclasses import dataclass

VIRTIO_QUEUES = 4


@dataclass(frozen=True)
class Link:
    driver: str
    subnet: int
    pci_id: str
    device: str
    # The NIC's NUMA node in a guest that has two.
    node: int
    queues: int = 1

    @property
    def address(self) -> str:
        return f"10.0.{self.subnet}.2"

    @property
    def peer(self) -> str:
        """The address of the tap, outside the guest."""
        return f"10.0.{self.subnet}.1"

    @property
    def tap(self) -> str:
        return f"tap{self.subnet}"


_VIRTIO = f"virtio-net-pci,disable-legacy=on,mq=on,rss=on,hash=on,vectors={2 * VIRTIO_QUEUES + 2}"
LINKS = [
    Link("virtio_net", 1, "1AF4:1041", _VIRTIO, node=1, queues=VIRTIO_QUEUES),
    Link("e1000e", 2, "8086:10D3", "e1000e", node=0),
    Link("vmxnet3", 3, "15AD:07B0", "vmxnet3", node=1),
]
