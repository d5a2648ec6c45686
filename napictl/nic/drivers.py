"""The table of drivers, with one row for each. No other module names a driver."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from napictl.nic import layouts

# A change of channels closes and opens the link, so what is lost at "open" is lost then too.
Event = Literal["open", "channels"]
# Only Linux 7.3 is known to keep it, or every kernel that has napi-set does, our series included.
KeptBy = Literal["newest", "napi-set"]
Capability = Literal["coalescing", "adaptive-coalescing", "ring-resizing", "any-ring-size"]


class Losses(NamedTuple):
    """The events at which a driver replaces or overwrites each thing; None for never."""

    napis: Event | None = None
    irq_cpus: Event | None = None
    xps: Event | None = None
    values_kept_by: KeptBy | None = None  # a new NAPI inherits the settings of the old
    irq_cpus_kept_by: KeptBy | None = None


class Driver(NamedTuple):
    """One row of the table: all that napictl knows of a driver. The defaults suit most.

    Its patterns must match a whole IRQ name. Groups in `queue_names`: `number`; `rx` or `tx` if
    the vector serves that direction alone; `owner` for the interface's name; `pooled` if numbers
    are MSI-X indexes, which start at 1.
    """

    queue_names: tuple[str, ...] = ()
    layout: Callable[[layouts.QueueSet], Sequence[int]] = layouts.direct
    losses: Losses | None = Losses()  # None if unknown
    aliases: tuple[str, ...] = ()  # its other names in sysfs, as globs

    # A vector that serves every queue, whichever others the device has.
    all_queues_name: str | None = None
    # The name of the device's only IRQ, if the driver can work with just one.
    lone_name: str | None = None
    # Some kernels call queue 0's vector 1 (for mlx5, until 9f7e8fbb91f8).
    may_count_from_one: bool = False
    # Unless TX has vectors of its own, those that are called RX serve it too.
    rx_serves_tx: bool = False
    has_irqs: bool = True
    # False if `queue_names` are only the commonest forms, which are then trusted less.
    names_are_known: bool = True
    # It hands the PCI function to a guest, and leaves the host no interface.
    passes_through: bool = False

    # The settings whose change resets the NIC although it doesn't with most drivers, and the
    # reverse. `Setting.usually_resets` tells what most do.
    reset_by: tuple[str, ...] = ()
    not_reset_by: tuple[str, ...] = ()
    # The setting that must be on for the device to have NAPIs.
    napis_need: str | None = None
    # For each capability that a hypervisor may withhold, its position in the device's `features`
    # file. ethtool reports the same with and without it.
    feature_bits: Mapping[Capability, int] = {}
    # It changes tx-frames to or from 0 only while the link is down.
    tx_frames_needs_link_down: bool = False
    # New hash fields or channels reach the device's RSS only when its table is written again.
    rss_needs_table_rewrite: bool = False
    # With LRO on, packets bypass GRO, which is what marks them with their NAPI's id.
    lro_hides_napi_id: bool = False
    # Unless tx-frames is 0, it completes TX in NAPIs that never defer their interrupts.
    tx_napis_never_defer: bool = False


# Interface names hold no colon, which rules out `i40e-BDF:fdir-TxRx-0` and its like.
_OWNER = r"(?P<owner>[^:/\s]+?)"
_NUMBER = r"(?P<number>[0-9]{1,5})"
_SPLIT = r"(?P<rx>[Rr]x)|(?P<tx>[Tt]x)"
_TXRX = rf"{_OWNER}-(?:TxRx|{_SPLIT})-{_NUMBER}"
_FAST_PATH = rf"{_OWNER}-fp-{_NUMBER}"
# A name that the interface may have had before a rename.
_FORMER_NAME = r"[a-z][a-z0-9_.]{0,13}[0-9]"

_MLX5_LOSSES = Losses("open", xps="channels", values_kept_by="napi-set")

UNKNOWN_DRIVER = Driver(
    (rf"(?i){_OWNER}-(?:tx-?rx|rx-?tx|{_SPLIT})-{_NUMBER}",),
    layouts.exact,
    losses=None,
    lone_name=_FORMER_NAME,
    names_are_known=False,
)

# Keyed by the name in sysfs. Where GRO resets a NIC, that is because its hardware GRO follows.
DRIVERS: dict[str, Driver] = {
    # It gives every vector the interface's name.
    "atlantic": Driver(
        losses=Losses(irq_cpus="open", irq_cpus_kept_by="newest"), lone_name=_FORMER_NAME
    ),
    "be2net": Driver(
        (rf"{_OWNER}-q{_NUMBER}",),
        layouts.round_robin,
        Losses("channels", "channels", "channels"),
        lone_name=_FORMER_NAME,
    ),
    "bnx2": Driver(
        (rf"{_OWNER}-{_NUMBER}",), losses=Losses("open", "open"), lone_name=_FORMER_NAME
    ),
    "bnx2x": Driver(
        (_FAST_PATH,),
        layouts.classes,
        Losses("open", "channels"),
        lone_name=_FORMER_NAME,
        reset_by=("gro",),
    ),
    "bnxt_en": Driver(
        (_TXRX,),
        layouts.one_counter,
        Losses("open", "open", "open", values_kept_by="napi-set", irq_cpus_kept_by="newest"),
        lone_name=_FORMER_NAME,
        reset_by=("gro", "ntuple"),
    ),
    "cxgb4": Driver((rf"{_OWNER}-Rx{_NUMBER}",), lone_name=_FORMER_NAME),
    "e1000e": Driver((_TXRX,), lone_name=_FORMER_NAME),
    "ena": Driver(
        (rf"{_OWNER}-Tx-Rx-{_NUMBER}",), losses=Losses("open", "open", values_kept_by="newest")
    ),
    "fsl_enetc": UNKNOWN_DRIVER._replace(
        reset_by=("rx-usecs", "tx-usecs", "rx-frames", "tx-frames", "adaptive-rx", "adaptive-tx")
    ),
    "gve": Driver(
        (rf"gve-ntfy-blk{_NUMBER}@.*", rf".*-ntfy-block\.{_NUMBER}"),
        layouts.halves,
        Losses("open", xps="open"),
        aliases=("gvnic",),
    ),
    "hns3": Driver(
        (rf"hns3-.+-TxRx-{_NUMBER}",), layouts.even, Losses("channels", "channels", "open")
    ),
    "hv_netvsc": Driver(losses=Losses("channels"), has_irqs=False),
    "i40e": Driver(
        (f"i40e-{_TXRX}",),
        layouts.runs,
        Losses(xps="channels"),
        lone_name=r"i40e-.*:misc",
        reset_by=("ntuple",),
    ),
    "iavf": Driver(
        (f"iavf-{_TXRX}",),
        layouts.round_robin,
        Losses("channels", "channels", values_kept_by="newest", irq_cpus_kept_by="newest"),
    ),
    "ice": Driver(
        (f"ice-{_TXRX}",), layouts.runs, Losses("channels", xps="channels", values_kept_by="newest")
    ),
    "idpf": Driver(
        (f"idpf-{_TXRX}",),
        layouts.round_robin,
        Losses("open", "open", values_kept_by="newest", irq_cpus_kept_by="newest"),
        may_count_from_one=True,
    ),
    "igb": Driver(
        (_TXRX,),
        layouts.round_robin,
        Losses("channels", "channels", values_kept_by="newest"),
        lone_name=_FORMER_NAME,
    ),
    "igc": Driver(
        (_TXRX,), layouts.round_robin, Losses("channels", "channels"), lone_name=_FORMER_NAME
    ),
    "ionic": Driver(
        (rf"ionic-.+-L[0-9]+-(?:{_SPLIT}){_NUMBER}",), losses=Losses("open"), rx_serves_tx=True
    ),
    "ixgbe": Driver(
        (_TXRX,),
        layouts.round_robin,
        Losses("channels", "channels", "channels"),
        lone_name=_FORMER_NAME,
        reset_by=("rx-usecs", "tx-usecs", "ntuple"),
    ),
    "ixgbevf": Driver((_TXRX,), layouts.runs),
    "mana": Driver(
        (rf"mana_(?:q|(?P<pooled>msi)){_NUMBER}@.*",), layouts.port_pool, Losses("open")
    ),
    "mlx4_core": Driver(
        (rf"mlx4-{_NUMBER}@.*",),
        layouts.arbitrary,
        Losses("open", xps="open", values_kept_by="newest"),
        aliases=("mlx4", "mlx4_en"),
        lone_name=r"mlx4_core@pci:.*",
    ),
    "mlx5_core": Driver(
        (rf"mlx5_comp{_NUMBER}@.*",),
        layouts.channels,
        _MLX5_LOSSES,
        all_queues_name=r"mlx5_combined0@.*",
        may_count_from_one=True,
        reset_by=("adaptive-rx", "adaptive-tx"),
    ),
    # A subfunction borrows the least busy of its parent's vectors.
    "mlx5_core.sf": Driver(losses=_MLX5_LOSSES),
    "netdevsim": Driver(losses=Losses("open", values_kept_by="napi-set"), has_irqs=False),
    "qede": Driver((_FAST_PATH,), layouts.rx_first, Losses("open"), reset_by=("gro",)),
    "qlcnic": Driver(
        (rf"{_OWNER}-tx-0-rx-{_NUMBER}", rf"{_OWNER}-(?:{_SPLIT})-{_NUMBER}"),
        layouts.tx_on_last,
        Losses("channels", "channels"),
        lone_name="qlcnic",
    ),
    "sfc": Driver(
        (rf"(?!.*-xdp-[0-9]+$){_OWNER}(?:-(?:{_SPLIT}))?-{_NUMBER}",),
        aliases=("sfc_siena",),
        lone_name=_FORMER_NAME,
    ),
    "stmmaceth": Driver(
        (rf"{_OWNER}:(?:{_SPLIT})-{_NUMBER}",),
        losses=Losses("channels", "open"),
        aliases=(  # one for each platform
            *("*dwmac*", "intel-eth-*", "ingenic-mac"),
            *("qcom-ethqos", "renesas-gbeth", "tegra-mgbe"),
        ),
        lone_name=_FORMER_NAME,
    ),
    "tg3": Driver(
        (rf"{_OWNER}-(?:txrx|{_SPLIT})-{_NUMBER}",),
        layouts.from_one,
        Losses("open", "open"),
        lone_name=_FORMER_NAME,
    ),
    "veth": Driver(losses=Losses("open"), has_irqs=False, napis_need="gro"),
    # Its variants, such as mlx5_vfio_pci, behave alike.
    "vfio-pci": Driver(losses=None, aliases=("*vfio[-_]pci",), passes_through=True),
    "vif": Driver((rf".+-q{_NUMBER}-(?:{_SPLIT})",), layouts.frontend, lone_name=_FORMER_NAME),
    "virtio_net": Driver(
        (rf"virtio[0-9]+-(?:(?P<rx>input)|(?P<tx>output))\.{_NUMBER}",),
        losses=Losses(irq_cpus="channels", xps="channels", values_kept_by="napi-set"),
        all_queues_name=r"virtio[0-9]+-virtqueues",
        lone_name=r"virtio[0-9]+",
        feature_bits={
            "any-ring-size": 34,  # VIRTIO_F_RING_PACKED
            "ring-resizing": 40,  # VIRTIO_F_RING_RESET
            "adaptive-coalescing": 52,  # VIRTIO_NET_F_VQ_NOTF_COAL
            "coalescing": 53,  # VIRTIO_NET_F_NOTF_COAL
        },
        tx_frames_needs_link_down=True,
        rss_needs_table_rewrite=True,
        tx_napis_never_defer=True,
    ),
    "vmxnet3": Driver(
        (rf"{_OWNER}-(?:rxtx|{_SPLIT})-{_NUMBER}",),
        layouts.one_counter,
        lone_name=_FORMER_NAME,
        not_reset_by=("lro",),
        lro_hides_napi_id=True,
    ),
}


def lookup(driver: str | None) -> Driver:
    """Return the row for a driver's name in sysfs; UNKNOWN_DRIVER if it has none."""
    name = driver or ""
    aliased = (row for row in DRIVERS.values() for glob in row.aliases if fnmatchcase(name, glob))
    return DRIVERS.get(name) or next(aliased, UNKNOWN_DRIVER)
