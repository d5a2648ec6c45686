"""What each driver calls its IRQs, how those names relate to queues, and what it forgets."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from napictl.nic import layouts

# A change of channels closes and opens the link, so what is lost at "open" is lost then too.
Event = Literal["open", "channels"]
# Only Linux 7.3 is known to keep it, or every kernel that has napi-set does, our series included.
KeptBy = Literal["newest", "napi-set"]


class Losses(NamedTuple):
    """When a driver replaces or overwrites each thing; None for never."""

    napis: Event | None = None
    irq_cpus: Event | None = None
    xps: Event | None = None
    values_kept_by: KeptBy | None = None  # a new NAPI inherits the settings of the old
    irq_cpus_kept_by: KeptBy | None = None


class Driver(NamedTuple):
    """One row of the table. Its patterns must match a whole IRQ name.

    Groups in `queue_names`: `number`; `rx` or `tx` if the vector serves that direction alone;
    `owner` for the interface's name; `pooled` if numbers are MSI-X indexes, which start at 1.
    """

    queue_names: tuple[str, ...] = ()
    layout: Callable[[layouts.Side], Sequence[int]] = layouts.direct
    losses: Losses | None = Losses()  # None if unknown
    # A vector that serves every queue, whichever others the device has.
    all_queues_name: str | None = None
    # The name of the device's only IRQ, if the driver can work with just one.
    lone_name: str | None = None
    # Some kernels call queue 0's vector 1 (for mlx5, until 9f7e8fbb91f8).
    may_count_from_one: bool = False
    # Unless TX has vectors of its own, those that are called RX serve it too.
    rx_serves_tx: bool = False
    has_irqs: bool = True


# Interface names hold no colon, which rules out `i40e-BDF:fdir-TxRx-0` and its like.
_OWNER = r"(?P<owner>[^:/\s]+?)"
_NUMBER = r"(?P<number>[0-9]{1,5})"
_SPLIT = r"(?P<rx>[Rr]x)|(?P<tx>[Tt]x)"
_TXRX = rf"{_OWNER}-(?:TxRx|{_SPLIT})-{_NUMBER}"
_FAST_PATH = rf"{_OWNER}-fp-{_NUMBER}"
# A name that the interface may have had before a rename.
_FORMER_NAME = r"[a-z][a-z0-9_.]{0,13}[0-9]"

_MLX5_LOSSES = Losses("open", xps="channels", values_kept_by="napi-set")

# Keyed by the name in sysfs.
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
        (_FAST_PATH,), layouts.classes, Losses("open", "channels"), lone_name=_FORMER_NAME
    ),
    "bnxt_en": Driver(
        (_TXRX,),
        layouts.one_counter,
        Losses("open", "open", "open", values_kept_by="napi-set", irq_cpus_kept_by="newest"),
        lone_name=_FORMER_NAME,
    ),
    "cxgb4": Driver((rf"{_OWNER}-Rx{_NUMBER}",), lone_name=_FORMER_NAME),
    "e1000e": Driver((_TXRX,), lone_name=_FORMER_NAME),
    "ena": Driver(
        (rf"{_OWNER}-Tx-Rx-{_NUMBER}",), losses=Losses("open", "open", values_kept_by="newest")
    ),
    "gve": Driver(
        (rf"gve-ntfy-blk{_NUMBER}@.*", rf".*-ntfy-block\.{_NUMBER}"),
        layouts.halves,
        Losses("open", xps="open"),
    ),
    "hns3": Driver(
        (rf"hns3-.+-TxRx-{_NUMBER}",), layouts.even, Losses("channels", "channels", "open")
    ),
    "hv_netvsc": Driver(losses=Losses("channels"), has_irqs=False),
    "i40e": Driver(
        (f"i40e-{_TXRX}",), layouts.runs, Losses(xps="channels"), lone_name=r"i40e-.*:misc"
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
    ),
    "ixgbevf": Driver((_TXRX,), layouts.runs),
    "mana": Driver(
        (rf"mana_(?:q|(?P<pooled>msi)){_NUMBER}@.*",), layouts.port_pool, Losses("open")
    ),
    "mlx4_core": Driver(
        (rf"mlx4-{_NUMBER}@.*",),
        layouts.arbitrary,
        Losses("open", xps="open", values_kept_by="newest"),
        lone_name=r"mlx4_core@pci:.*",
    ),
    "mlx5_core": Driver(
        (rf"mlx5_comp{_NUMBER}@.*",),
        layouts.channels,
        _MLX5_LOSSES,
        all_queues_name=r"mlx5_combined0@.*",
        may_count_from_one=True,
    ),
    # A subfunction borrows the least busy of its parent's vectors.
    "mlx5_core.sf": Driver(losses=_MLX5_LOSSES),
    "netdevsim": Driver(losses=Losses("open", values_kept_by="napi-set"), has_irqs=False),
    "qede": Driver((_FAST_PATH,), layouts.rx_first, Losses("open")),
    "qlcnic": Driver(
        (rf"{_OWNER}-tx-0-rx-{_NUMBER}", rf"{_OWNER}-(?:{_SPLIT})-{_NUMBER}"),
        layouts.tx_on_last,
        Losses("channels", "channels"),
        lone_name="qlcnic",
    ),
    "sfc": Driver(
        (rf"(?!.*-xdp-[0-9]+$){_OWNER}(?:-(?:{_SPLIT}))?-{_NUMBER}",), lone_name=_FORMER_NAME
    ),
    "stmmaceth": Driver(
        (rf"{_OWNER}:(?:{_SPLIT})-{_NUMBER}",),
        losses=Losses("channels", "open"),
        lone_name=_FORMER_NAME,
    ),
    "tg3": Driver(
        (rf"{_OWNER}-(?:txrx|{_SPLIT})-{_NUMBER}",),
        layouts.from_one,
        Losses("open", "open"),
        lone_name=_FORMER_NAME,
    ),
    "veth": Driver(losses=Losses("open"), has_irqs=False),
    "vfio-pci": Driver(losses=None),
    "vif": Driver((rf".+-q{_NUMBER}-(?:{_SPLIT})",), layouts.frontend, lone_name=_FORMER_NAME),
    "virtio_net": Driver(
        (rf"virtio[0-9]+-(?:(?P<rx>input)|(?P<tx>output))\.{_NUMBER}",),
        losses=Losses(irq_cpus="channels", xps="channels", values_kept_by="napi-set"),
        all_queues_name=r"virtio[0-9]+-virtqueues",
        lone_name=r"virtio[0-9]+",
    ),
    "vmxnet3": Driver(
        (rf"{_OWNER}-(?:rxtx|{_SPLIT})-{_NUMBER}",), layouts.one_counter, lone_name=_FORMER_NAME
    ),
}

# Other names in sysfs, as globs. stmmac has one for each platform.
ALIASES = {
    "gve": ("gvnic",),
    "mlx4_core": ("mlx4", "mlx4_en"),
    "sfc": ("sfc_siena",),
    "stmmaceth": (
        *("*dwmac*", "intel-eth-*", "ingenic-mac"),
        *("qcom-ethqos", "renesas-gbeth", "tegra-mgbe"),
    ),
}

UNKNOWN_DRIVER = Driver(
    (rf"(?i){_OWNER}-(?:tx-?rx|rx-?tx|{_SPLIT})-{_NUMBER}",),
    layouts.exact,
    losses=None,
    lone_name=_FORMER_NAME,
)


def lookup(driver: str | None) -> Driver:
    name = driver or ""
    aliased = (key for key, globs in ALIASES.items() if any(fnmatchcase(name, g) for g in globs))
    return DRIVERS.get(name) or DRIVERS.get(next(aliased, ""), UNKNOWN_DRIVER)
