"""`settings-not-kept` follows the driver and the kernel's features."""

import pytest

from napictl.core.cpuset import format_mask
from tests.unit.test_doctor import Case

OPEN, CHANNELS = "when the link restarts or its channels change", "when its channels change"
SERIES, RECENT = False, True


def case_on(folder, driver, recent, **options):
    case = Case(folder, driver=driver, **options)
    for napi in case.host.netlink["napi"] if recent else ():
        napi["threaded"] = 0
    return case


def said(case):
    finding = case.findings().get("settings-not-kept")
    return finding and finding.message.partition(" ")[2].partition(";")[0]


@pytest.mark.parametrize(
    ("driver", "recent", "expected"),
    [
        ("ena", SERIES, f"may forget the NAPI values {OPEN}"),
        ("ena", RECENT, None),
        ("ice", SERIES, f"may forget the NAPI values {CHANNELS}"),
        ("mlx4_core", SERIES, f"may forget the NAPI values {OPEN}"),
        ("mlx5_core", SERIES, None),
        ("bnxt_en", SERIES, None),
        ("virtio_net", SERIES, None),
        ("e1000e", SERIES, None),
        ("vmxnet3", RECENT, None),
        ("tg3", RECENT, f"forgets the NAPI values {OPEN}"),
        ("ixgbe", RECENT, f"forgets the NAPI values {CHANNELS}"),
        ("acme", RECENT, f"may forget the NAPI values {OPEN}"),
    ],
)
def test_napi_values(tmp_path, driver, recent, expected):
    assert said(case_on(tmp_path, driver, recent, suspending=True)) == expected


@pytest.mark.parametrize(
    ("driver", "recent", "xps", "expected"),
    [
        ("bnxt_en", RECENT, True, f"forgets the XPS maps {OPEN}"),
        ("bnxt_en", RECENT, False, None),
        ("bnxt_en", SERIES, False, f"may forget the IRQ pins {OPEN}"),
        ("gve", RECENT, True, f"forgets the XPS maps {OPEN}"),
        ("mlx4_en", RECENT, True, f"forgets the XPS maps {OPEN}"),
        ("mlx5_core", SERIES, True, f"forgets the XPS maps {CHANNELS}"),
        ("ena", RECENT, True, f"forgets the IRQ pins {OPEN}"),
        ("virtio_net", RECENT, True, f"forgets the IRQ pins and XPS maps {CHANNELS}"),
        ("vmxnet3", RECENT, True, None),
    ],
)
def test_pins(tmp_path, driver, recent, xps, expected):
    case = case_on(tmp_path, driver, recent)
    for queue in range(4) if xps else ():
        path = f"{case.host.paths['eth0']}/queues/tx-{queue}/xps_cpus"
        case.host.files[path] = format_mask([queue])
    assert said(case) is None
    case.facts["pinned"] = frozenset(case.irqs)
    assert said(case) == expected


def test_a_kernel_without_napi_set_is_known_to_be_old(tmp_path):
    case = case_on(tmp_path, "bnxt_en", False, kernel="6.12")
    case.facts["pinned"] = frozenset(case.irqs)
    assert said(case) == f"forgets the IRQ pins {OPEN}"


@pytest.mark.parametrize(
    ("driver", "device_wide", "expected"),
    [("e1000e", 0, f"forgets the threaded mode {OPEN}"), ("e1000e", 1, None), ("ice", 0, None)],
)
def test_threaded_mode(tmp_path, driver, device_wide, expected):
    case = case_on(tmp_path, driver, RECENT)
    case.host.files[f"{case.host.paths['eth0']}/threaded"] = f"{device_wide}\n"
    for napi in case.host.netlink["napi"]:
        napi["threaded"] = 1
    assert said(case) == expected


def test_a_pinned_thread_ends_with_its_napi(tmp_path):
    case = case_on(tmp_path, "mlx5_core", SERIES)
    case.host.netlink["napi"][1]["pid"] = 77
    case.host.files["/proc/77/status"] = "Cpus_allowed_list:\t1\n"
    case.facts["pinned"] = frozenset(case.irqs)
    assert said(case) == f"forgets the threads' CPUs {OPEN}"
