"""Each case lists a device's IRQ names, and which of them serves each queue."""

import random
from dataclasses import dataclass, field

import pytest

from napictl.nic.irqnames import queue_irqs
from napictl.nic.layouts import NamedDevice

PCI = "0000:3b:00.0"
UNNAMED = ()


@dataclass
class Case:
    """`rx` and `tx` hold, per queue, a position in `names`, or None for unknown."""

    driver: str | None
    names: list
    rx: list
    tx: list
    name: str = "eth0"
    bus_id: str = PCI
    siblings: tuple = ()
    legacy: bool = False
    channels: dict = field(default_factory=dict)


def numbered(template, count, first=0):
    return [template.format(number) for number in range(first, first + count)]


def paired(driver, names, positions, **details):
    return Case(driver, names, list(positions), list(positions), **details)


def unknown(driver, names, queues, **details):
    return paired(driver, names, [None] * queues, **details)


def mlx5(count, first=0):
    return [*numbered(f"mlx5_comp{{}}@pci:{PCI}", count, first), f"mlx5_async0@pci:{PCI}"]


def gve(blocks):
    return [*numbered(f"gve-ntfy-blk{{}}@pci:{PCI}", blocks), f"gve-mgmnt@pci:{PCI}"]


def mana_msi(count):
    return [*numbered(f"mana_msi{{}}@pci:{PCI}", count, first=1), f"mana_hwc@pci:{PCI}"]


def txrx(count, prefix="eth0", first=0):
    return numbered(prefix + "-TxRx-{}", count, first)


# Driver -> the name of a combined vector, and the device's other vectors.
COMBINED = {
    "be2net": ("{name}-q{n}", []),
    "bnx2": ("{name}-{n}", ["cnic"]),
    "bnx2x": ("{name}-fp-{n}", ["{name}", "cnic"]),
    "bnxt_en": ("{name}-TxRx-{n}", []),
    "cxgb4": ("{name}-Rx{n}", ["{name}", "{name}-FWeventq", "{name}-eorxq0"]),
    "ionic": ("ionic-{name}-L0-rx{n}", ["ionic-{pci}-L0-admin"]),
    "qede": ("{name}-fp-{n}", ["sp-0-3b:00.00"]),
    "ena": ("{name}-Tx-Rx-{n}", ["ena-mgmnt@pci:{pci}"]),
    "i40e": ("i40e-{name}-TxRx-{n}", ["i40e-{pci}:misc", "i40e-{pci}:fdir-TxRx-0"]),
    "iavf": ("iavf-{name}-TxRx-{n}", ["iavf-{pci}:mbx"]),
    "ice": ("ice-{name}-TxRx-{n}", ["ice-{pci}:misc", "ice-{pci}:ctrl-TxRx-0", "ice-{pci}:ll_ts"]),
    "idpf": ("idpf-{name}-TxRx-{n}", ["idpf-Mailbox-0"]),
    "igb": ("{name}-TxRx-{n}", ["{name}", "{name}-unused"]),
    "igc": ("{name}-TxRx-{n}", ["{name}"]),
    "ixgbe": ("{name}-TxRx-{n}", ["{name}"]),
    "ixgbevf": ("{name}-TxRx-{n}", ["{name}"]),
    "mana": ("mana_q{n}@pci:{pci}", ["mana_hwc@pci:{pci}"]),
    "mlx5_core": ("mlx5_comp{n}@pci:{pci}", ["mlx5_async0@pci:{pci}"]),
    "sfc": ("{name}-{n}", ["{name}-xdp-0", "{name}-xdp-1", "{name}-ptp"]),
    "vmxnet3": ("{name}-rxtx-{n}", ["{name}-event-12"]),
    "acme": ("{name}-TxRx-{n}", ["{name}", "acme-{pci}:ctrl-TxRx-0"]),
}


def fast_path(count):
    return numbered("eth0-fp-{}", count)


def hns3(*numbers):
    return [f"hns3-{PCI}-TxRx-{number}" for number in numbers]


XEN = ["vif1-q0-tx", "vif1-q0-rx", "vif1-q1-tx", "vif1-q1-rx"]

CASES = {
    "atlantic: all vectors have one name": unknown("atlantic", ["eth0"] * 5, 4),
    "atlantic: one vector": paired("atlantic", ["eth0"], [0]),
    "be2net: the default RX queue wraps": Case(
        "be2net", numbered("eth0-q{}", 2), [0, 1, 0], [0, 1]
    ),
    "bnx2: fewer TX queues": Case("bnx2", numbered("eth0-{}", 5), [*range(5)], [*range(4)]),
    "bnx2x: three classes": Case("bnx2x", fast_path(2), [0, 1], [0, 1] * 3),
    "bnx2x: FCoE": Case("bnx2x", fast_path(2), [0, 1, None], [0, 1] * 3 + [None]),
    "bnx2x: one MSI-X vector": Case("bnx2x", ["eth0"], [0], [0, 0, 0]),
    "cxgb4: eth1 beside eth10": paired(
        "cxgb4",
        numbered("eth10-Rx{}", 2) + numbered("eth1-Rx{}", 2),
        [2, 3],
        name="eth1",
        siblings=("eth10",),
    ),
    "hns3: in twos": paired("hns3", hns3(*range(0, 24, 2)), range(12)),
    "hns3: fewer CPUs than queues": paired("hns3", hns3(0, 2), [0, 1, 0, 1, 0]),
    "hns3: numbers that it never writes": unknown("hns3", hns3(0, 1, 2), 3),
    "ionic: split": Case(
        "ionic",
        numbered("ionic-eth0-L0-rx{}", 2) + numbered("ionic-eth0-L0-tx{}", 2),
        [0, 1],
        [2, 3],
    ),
    "qede: four classes": Case("qede", fast_path(2), [0, 1], [0, 1] * 4),
    "qede: RX-only and TX-only vectors": Case(
        "qede", fast_path(4), [0, 1, 2], [2, 3] * 4, channels={"rx-count": 2, "tx-count": 1}
    ),
    "qede: TX-only vectors, and no counts": Case("qede", fast_path(4), [0, 1], [None] * 8),
    "qlcnic: split": Case("qlcnic", ["eth0-rx-0", "eth0-rx-1", "eth0-tx-0"], [0, 1], [2]),
    "qlcnic: TX on the last": Case("qlcnic", ["eth0-rx-0", "eth0-tx-0-rx-1"], [0, 1], [1]),
    "qlcnic: a VF": Case("qlcnic", ["eth0-rx-0", "eth0-rx-1", "qlcnic-MB"], [0, 1], [None]),
    "qlcnic: MSI": paired("qlcnic", ["qlcnic"], [0]),
    "stmmac: MSI": Case(
        "intel-eth-pci", ["eth0:mac", "eth0:rx-0", "eth0:rx-1", "eth0:tx-0"], [1, 2], [3]
    ),
    "stmmac: one IRQ": paired("rk_gmac-dwmac", ["eth0"], [0, 0], legacy=True),
    "stmmac: a wake-up IRQ": unknown("stmmaceth", ["eth0", "eth0"], 1, legacy=True),
    "tg3: several TX queues": Case(
        "tg3", ["eth0-0", "eth0-txrx-1", "eth0-txrx-2", "eth0-rx-3"], [1, 2, 3], [1, 2]
    ),
    "tg3: more TX than RX": Case("tg3", ["eth0-0", "eth0-txrx-1", "eth0-tx-2"], [1], [1, 2]),
    "tg3: numbers cut off": unknown("tg3", ["enp129s0f10-tx-", "enp129s0f10-rx-"], 1),
    "tg3: one vector": paired("tg3", ["eth0"], [0]),
    "xen: a guest": Case("vif", XEN, [1, 3], [0, 2], bus_id="vif-1"),
    "xen: the backend": unknown("vif", ["vif1.0-q0-tx", "vif1.0-q0-rx"], 1, bus_id="vif-1-0"),
    "xen: one event channel a queue": unknown("vif", ["eth0", "eth0"], 2, bus_id="vif-0"),
    "bnxt: split rings are numbered RX first": Case(
        "bnxt_en", ["eth0-rx-0", "eth0-rx-1", "eth0-rx-2", "eth0-tx-3"], [0, 1, 2], [3]
    ),
    "bnxt: split rings with traffic classes": Case(
        "bnxt_en", ["eth0-rx-0", "eth0-tx-1", "eth0-tx-2"], [0], [1, 2, 1, 2]
    ),
    "bnxt: XDP moves TX to later vectors": Case("bnxt_en", txrx(4), [0, 1], [2, 3]),
    "bnxt: traffic classes share vectors": Case("bnxt_en", txrx(2), [0, 1], [0, 1, 0, 1]),
    "bnxt: traffic classes with their own": Case("bnxt_en", txrx(6), [0, 1], [*range(6)]),
    "bnxt: XDP and three shared classes": Case("bnxt_en", txrx(4), [0, 1], [2, 3] * 3),
    "bnxt: two classes look like XDP": Case("bnxt_en", txrx(4), [0, 1], [None] * 4),
    "bnxt: the second digit is cut off": paired(
        "bnxt_en",
        [name[:17] for name in txrx(12, "ens10f0np0")],
        [0, None, *range(2, 10), None, None],
        name="ens10f0np0",
    ),
    "bnxt: the number is cut off": unknown(
        "bnxt_en", ["enp65s0f0np0-TxRx"] * 4, 4, name="enp65s0f0np0"
    ),
    "bnxt: a representor has no vectors": unknown(
        "bnxt_en", txrx(2), 1, name="eth1", siblings=("eth0",)
    ),
    "e1000e: MSI-X": Case("e1000e", ["eth0-rx-0", "eth0-tx-0", "eth0"], [0], [1], name="enp0s2"),
    "e1000e: a long name gets no suffix": unknown(
        "e1000e", ["enp129s0f10"] * 3, 1, name="enp129s0f10"
    ),
    "e1000e: MSI": paired("e1000e", ["eth0"], [0]),
    "e1000e: MSI, renamed": paired("e1000e", ["uplink"], [0]),
    "e1000e: closed": unknown("e1000e", [UNNAMED], 1),
    "legacy: shared": paired("e1000e", [("uhci_hcd:usb1", "eth0")], [0], legacy=True),
    "legacy: renamed": paired("igb", [("ahci", "eth3")], [0], legacy=True),
    "legacy: only others' handlers": unknown("igb", [("ahci", "ehci_hcd:usb1")], 1, legacy=True),
    "ena: XDP vectors follow the queues'": paired("ena", numbered("eth0-Tx-Rx-{}", 4), [0, 1]),
    "ena: closed": unknown("ena", [f"ena-mgmnt@pci:{PCI}", UNNAMED], 1),
    "ena: a lost name shifts nothing": paired(
        "ena", ["eth0-Tx-Rx-0", UNNAMED, "eth0-Tx-Rx-2"], [0, None, 2]
    ),
    "gve: halves of the allocation": Case("gve", gve(16), [8, 9], [0, 1]),
    "gve: asymmetric": Case("gve", gve(8), [4, 5, 6, 7], [0]),
    "gve: spare vectors": Case("gve", [*gve(4), UNNAMED, UNNAMED], [2, 3], [0, 1]),
    "gve: idle blocks without names": Case(
        "gve", [gve(4)[0], UNNAMED, gve(4)[2], UNNAMED, gve(4)[4]], [2], [0]
    ),
    "gve: truncated address": Case("gve", [name[:31] for name in gve(128)], [64, 65], [0, 1]),
    "gve: older names": Case(
        "gvnic", [*numbered("eth%d-ntfy-block.{}", 4), "eth%d-mgmnt"], [2, 3], [0, 1]
    ),
    "gve: more queues than blocks": unknown("gve", gve(2), 2),
    "i40e: runs of queues": paired("i40e", txrx(3, "i40e-eth0"), [0, 0, 0, 1, 1, 2, 2]),
    "i40e: MSI": paired("i40e", [f"i40e-{PCI}:misc"], [0]),
    "i40e: closed": unknown("i40e", [f"i40e-{PCI}:misc", f"i40e-{PCI}:fdir-TxRx-0", UNNAMED], 1),
    "i40e: eth1 beside eth10": paired(
        "i40e", txrx(2, "i40e-eth10") + txrx(2, "i40e-eth1"), [2, 3], name="eth1"
    ),
    "iavf: round robin": paired("iavf", txrx(2, "iavf-eth0"), [0, 1, 0, 1, 0]),
    "ice: more RX than TX": Case("ice", [*txrx(2, "ice-eth0"), "ice-eth0-rx-2"], [0, 1, 2], [0, 1]),
    "ice: runs in one direction": Case(
        "ice", ["ice-eth0-TxRx-0", "ice-eth0-tx-1"], [0], [0, 0, 1, 1]
    ),
    "ice: the only vector is administrative": unknown("ice", [f"ice-{PCI}:misc"], 1),
    "idpf: split vectors": Case("idpf", ["idpf-eth0-TxRx-0", "idpf-eth0-Tx-1"], [0], [0, 1]),
    "idpf: MSI-X indexes": paired("idpf", txrx(3, "idpf-eth0", first=1), [0, 1, 2]),
    "idpf: MSI-X indexes of several ports": unknown(
        "idpf", txrx(2, "idpf-eth0", 1) + txrx(2, "idpf-eth1", 3), 2, siblings=("eth1",)
    ),
    "idpf: one of two ports renamed": paired(
        "idpf", txrx(2, "idpf-eth1") + txrx(2, "idpf-eth7"), [2, 3], siblings=("eth1",)
    ),
    "idpf: both ports renamed": unknown(
        "idpf", txrx(2, "idpf-eth6") + txrx(2, "idpf-eth7"), 2, siblings=("eth1",)
    ),
    "idpf: the renamed port may be the sibling": unknown(
        "idpf", txrx(2, "idpf-eth7"), 2, siblings=("eth1",)
    ),
    "igb: split vectors": Case(
        "igb", ["eth0", "eth0-rx-0", "eth0-rx-1", "eth0-tx-0", "eth0-tx-1"], [1, 2], [3, 4]
    ),
    "ixgbe: round robin": paired("ixgbe", [*txrx(3), "eth0"], [0, 1, 2, 0, 1]),
    "ixgbe: vectors of XDP rings": paired("ixgbe", [*txrx(2), "eth0-tx-2", "eth0-tx-3"], [0, 1]),
    "ixgbe: a name with dashes": paired("ixgbe", txrx(2, "lan-rx-1"), [0, 1], name="lan-rx-1"),
    "mana: ports share vectors": paired(
        "mana", numbered(f"mana_q{{}}@pci:{PCI}", 4), [0, 1], siblings=("eth1",)
    ),
    "mana: MSI-X indexes": paired("mana", mana_msi(4), [0, 1]),
    "mana: too few to dedicate": paired("mana", mana_msi(4), range(4), siblings=("eth1",)),
    "mana: enough to dedicate": unknown("mana", mana_msi(32), 16, siblings=("eth1",)),
    "mlx4: numbers follow CPUs": unknown(
        "mlx4_core", [f"mlx4-async@pci:{PCI}", *numbered(f"mlx4-{{}}@{PCI}", 4, first=1)], 4
    ),
    "mlx4: one completion vector": paired(
        "mlx4_core", [f"mlx4-async@pci:{PCI}", f"mlx4-1@{PCI}"], [1, 1]
    ),
    "mlx4: the vector may be the other port's": unknown(
        "mlx4_core", [f"mlx4-async@pci:{PCI}", f"mlx4-1@{PCI}"], 2, siblings=("eth1",)
    ),
    "mlx4: legacy, two ports": paired(
        "mlx4_core", [f"mlx4_core@pci:{PCI}"], [0, 0], siblings=("eth1",), legacy=True
    ),
    "mlx5: idle vectors": paired("mlx5_core", mlx5(8), [0, 1]),
    "mlx5: numbered from one": paired("mlx5_core", mlx5(4, first=1), range(4)),
    "mlx5: numbered from elsewhere": unknown("mlx5_core", mlx5(4, first=2), 4),
    "mlx5: traffic classes": Case("mlx5_core", mlx5(8), [0, 1], [0, 1] * 3),
    "mlx5: a timestamping queue": Case("mlx5_core", mlx5(8), [0, 1], [0, 1, None]),
    "mlx5: RX doubled for AF_XDP": Case("mlx5_core", mlx5(8), [0, 1, 0, 1], [0, 1]),
    "mlx5: a representor": paired("mlx5_core", mlx5(8), [0], siblings=("eth1",)),
    "mlx5: a single vector": paired("mlx5_core", [f"mlx5_combined0@pci:{PCI}"], [0]),
    "mlx5: channels on another function": unknown("mlx5_core", mlx5(3), 5),
    "mlx5: closed": unknown("mlx5_core", mlx5(0), 1),
    "mlx5: a subfunction": unknown("mlx5_core.sf", mlx5(8), 2, bus_id="mlx5_core.sf.2"),
    "sfc: split channels": Case(
        "sfc", ["eth0-rx-0", "eth0-rx-1", "eth0-tx-0", "eth0-tx-1", "eth0-xdp-0"], [0, 1], [2, 3]
    ),
    "sfc: fewer TX queues": Case("sfc", numbered("eth0-{}", 3), [0, 1, 2], [0]),
    "vfio: no queues": unknown("vfio-pci", [f"vfio-msix[0]({PCI})"], 1),
    "veth: no vectors": unknown(None, [], 2),
    "virtio: a vector each": Case(
        "virtio_net",
        ["virtio1-config", *numbered("virtio1-input.{}", 12), *numbered("virtio1-output.{}", 12)],
        [*range(1, 12)],
        [*range(13, 24)],
        bus_id="virtio1",
    ),
    "virtio: one shared vector": paired(
        "virtio_net", ["virtio1-config", "virtio1-virtqueues"], [1, 1], bus_id="virtio1"
    ),
    "virtio: MMIO or INTx": paired(
        "virtio_net", [("virtio0", "virtio1")], [0, 0], bus_id="virtio1", legacy=True
    ),
    "virtio: configuration alone": unknown("virtio_net", ["virtio1-config"], 1, bus_id="virtio1"),
    "vmxnet3: split vectors are numbered TX first": Case(
        "vmxnet3", ["eth0-tx-0", "eth0-rx-1", "eth0-rx-2", "eth0-event-3"], [1, 2], [0]
    ),
    "vmxnet3: TX queues share a vector": Case(
        "vmxnet3", ["eth0-tx-0", "eth0-rx-1", "eth0-event-2"], [1], [0, 0, 0, 0]
    ),
    "vmxnet3: MSI": Case("vmxnet3", ["eth0"], [0], [0, 0]),
    "other: split vectors": Case("acme", ["eth0-rx-0", "eth0-rx-1", "eth0-tx-0"], [0, 1], [2]),
    "other: the driver's name first": paired("acme", numbered("acme-eth0-rxtx-{}", 2), [0, 1]),
    "other: numbered from one": unknown("acme", txrx(2, first=1), 2),
    "other: more vectors than queues": unknown("acme", txrx(4), 2),
    "other: fewer vectors than queues": unknown("acme", txrx(2), 4),
    "other: bare numbers": unknown("acme", numbered("eth0-{}", 2), 2),
    "other: a role is no former name": unknown("acme", ["eth0-ctrl-rx-0", "eth0-q0"], 1),
    "other: one IRQ": paired("r8169", ["eth0"], [0]),
    "other: one administrative vector": unknown("acme", [f"acme-mgmt@pci:{PCI}"], 1),
    "other: one IRQ, a sibling's": unknown("acme", ["eth1"], 1, siblings=("eth1",)),
}


def check(case):
    """IRQ numbers get gaps and an order of their own, as neither says anything about queues."""
    irqs = random.Random(0).sample(range(24, 4096), len(case.names))
    actions = [(name,) if isinstance(name, str) else name for name in case.names]
    device = NamedDevice(
        driver=case.driver,
        name=case.name,
        bus_id=case.bus_id,
        rx_queues=len(case.rx),
        tx_queues=len(case.tx),
        siblings=case.siblings,
        vectors=dict(sorted(zip(irqs, actions, strict=True))),
        legacy=case.legacy,
        channels=lambda: case.channels,
    )
    assert queue_irqs(device) == {
        (direction, queue): irqs[position]
        for direction, positions in (("rx", case.rx), ("tx", case.tx))
        for queue, position in enumerate(positions)
        if position is not None
    }


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_queue_irqs(case):
    check(case)


@pytest.mark.parametrize("queues", [1, 12, 128])
@pytest.mark.parametrize("name_when_opened", ["eth0", "eth10"])
@pytest.mark.parametrize("driver", COMBINED)
def test_combined_vectors_among_others(driver, name_when_opened, queues):
    template, others = COMBINED[driver]
    names = [template.format(name=name_when_opened, pci=PCI, n=n) for n in range(queues)]
    names += [other.format(name=name_when_opened, pci=PCI) for other in others]
    check(paired(driver, [*names, UNNAMED], range(queues)))
