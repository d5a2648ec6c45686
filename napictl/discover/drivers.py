"""What each driver calls its IRQs, and how the numbers in those names relate to queues."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from napictl.discover import layouts


class Driver(NamedTuple):
    """One row of the table. Its patterns must match a whole IRQ name.

    Groups in `queue_names`: `number`; `rx` or `tx` if the vector serves that direction alone;
    `owner` for the interface's name; `pooled` if numbers are MSI-X indexes, which start at 1.
    """

    queue_names: tuple[str, ...] = ()
    layout: Callable[[layouts.Side], Sequence[int]] = layouts.direct
    # A vector that serves every queue, whichever others the device has.
    all_queues_name: str | None = None
    # The name of the device's only IRQ, if the driver can work with just one.
    lone_name: str | None = None
    # Some kernels call queue 0's vector 1 (for mlx5, until 9f7e8fbb91f8).
    may_count_from_one: bool = False
    keeps_settings: bool | None = False
    rewrites_affinity: bool = False


# Interface names hold no colon, which rules out `i40e-BDF:fdir-TxRx-0` and its like.
_OWNER = r"(?P<owner>[^:/\s]+?)"
_NUMBER = r"(?P<number>[0-9]{1,5})"
_SPLIT = r"(?P<rx>[Rr]x)|(?P<tx>[Tt]x)"
_TXRX = rf"{_OWNER}-(?:TxRx|{_SPLIT})-{_NUMBER}"
# A name that the interface may have had before a rename.
_FORMER_NAME = r"[a-z][a-z0-9_.]{0,13}[0-9]"

_MLX4 = Driver(
    (rf"mlx4-{_NUMBER}@.*",), layouts.arbitrary, lone_name=r"mlx4_core@pci:.*", keeps_settings=True
)
_GVE = Driver((rf"gve-ntfy-blk{_NUMBER}@.*", rf".*-ntfy-block\.{_NUMBER}"), layouts.halves)
_SFC = Driver((rf"(?!.*-xdp-[0-9]+$){_OWNER}(?:-(?:{_SPLIT}))?-{_NUMBER}",), lone_name=_FORMER_NAME)

# Keyed by the name in sysfs.
DRIVERS: dict[str, Driver] = {
    "bnxt_en": Driver((_TXRX,), layouts.one_counter, lone_name=_FORMER_NAME, keeps_settings=True),
    "e1000e": Driver((_TXRX,), lone_name=_FORMER_NAME),
    "ena": Driver((rf"{_OWNER}-Tx-Rx-{_NUMBER}",), keeps_settings=True, rewrites_affinity=True),
    "gve": _GVE,
    "gvnic": _GVE,
    "i40e": Driver((f"i40e-{_TXRX}",), layouts.runs, lone_name=r"i40e-.*:misc"),
    "iavf": Driver((f"iavf-{_TXRX}",), layouts.round_robin, keeps_settings=True),
    "ice": Driver((f"ice-{_TXRX}",), layouts.runs, keeps_settings=True),
    "idpf": Driver(
        (f"idpf-{_TXRX}",), layouts.round_robin, may_count_from_one=True, keeps_settings=True
    ),
    "igb": Driver((_TXRX,), layouts.round_robin, lone_name=_FORMER_NAME, keeps_settings=True),
    "igc": Driver((_TXRX,), layouts.round_robin, lone_name=_FORMER_NAME),
    "ixgbe": Driver((_TXRX,), layouts.round_robin, lone_name=_FORMER_NAME),
    "ixgbevf": Driver((_TXRX,), layouts.runs),
    "mana": Driver((rf"mana_(?:q|(?P<pooled>msi)){_NUMBER}@.*",), layouts.port_pool),
    "mlx4": _MLX4,
    "mlx4_core": _MLX4,
    "mlx4_en": _MLX4,
    "mlx5_core": Driver(
        (rf"mlx5_comp{_NUMBER}@.*",),
        layouts.channels,
        all_queues_name=r"mlx5_combined0@.*",
        may_count_from_one=True,
        keeps_settings=True,
    ),
    # A subfunction borrows the least busy of its parent's vectors.
    "mlx5_core.sf": Driver(keeps_settings=True),
    "netdevsim": Driver(keeps_settings=True),
    "sfc": _SFC,
    "sfc_siena": _SFC,
    "veth": Driver(),
    "vfio-pci": Driver(keeps_settings=None),
    "virtio_net": Driver(
        (rf"virtio[0-9]+-(?:(?P<rx>input)|(?P<tx>output))\.{_NUMBER}",),
        all_queues_name=r"virtio[0-9]+-virtqueues",
        lone_name=r"virtio[0-9]+",
        keeps_settings=True,
        rewrites_affinity=True,
    ),
    "vmxnet3": Driver(
        (rf"{_OWNER}-(?:rxtx|{_SPLIT})-{_NUMBER}",), layouts.one_counter, lone_name=_FORMER_NAME
    ),
}

UNKNOWN_DRIVER = Driver(
    (rf"(?i){_OWNER}-(?:tx-?rx|rx-?tx|{_SPLIT})-{_NUMBER}",),
    layouts.exact,
    lone_name=_FORMER_NAME,
    keeps_settings=None,
)


def lookup(driver: str | None) -> Driver:
    return DRIVERS.get(driver or "", UNKNOWN_DRIVER)


def keeps_settings(driver: str | None) -> bool | None:
    """Whether a NAPI's settings survive its restart on the newest kernel; None if unknown."""
    return lookup(driver).keeps_settings


def rewrites_affinity(driver: str | None) -> bool:
    """Whether, even on the newest kernel, an open or a channel change overwrites affinities."""
    return lookup(driver).rewrites_affinity
