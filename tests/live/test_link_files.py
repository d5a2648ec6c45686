"""udev's record is written by hand here; tests/vm/test_boot.py has the real udev."""

import socket
from pathlib import Path

import pytest

from napictl.doctor.link_files import SETTINGS, _agrees
from napictl.registry import KINDS
from tests.support.daemons import section
from tests.support.findings import findings
from tests.support.hosts import SyntheticHost
from tests.support.running import napictl

ID = "link-file-competes"
LINK = "/run/systemd/network/10-v0.link"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def link_file(body, driver="veth"):
    write(LINK, f"[Match]\nOriginalName=v0\n\n[Link]\n{body}\n")
    record = f"I:1\nE:ID_NET_DRIVER={driver}\nE:ID_NET_LINK_FILE={LINK}\n"
    write(f"/run/udev/data/n{socket.if_nametoindex('v0')}", record)


def test_each_key_stands_for_a_setting():
    assert set(SETTINGS.values()) <= {setting.name for kind in KINDS for setting in kind.settings}


@pytest.mark.parametrize(
    ("line", "profile", "severity"),
    [
        ("RxChannels=2", "channels = 4", "warning"),
        ("RxChannels=4", "channels = 4", "info"),
        ("RxChannels=2", 'preset = "defer20"', "info"),
        ("GenericReceiveOffload=no", "gro = true", "warning"),
        ("GenericReceiveOffload=Yes", "gro = true", "info"),
        ("ReceivePacketSteeringCPUMask=all", 'rps-cpus = "0"', "warning"),
        ("ReceivePacketSteeringCPUMask=disable", 'rps-cpus = "none"', "info"),
    ],
)
def test_only_another_value_for_a_wanted_setting_warns(v0, write_profile, line, profile, severity):
    link_file(line)
    write_profile(section(v0, profile))
    finding = findings()[ID]
    assert (finding["severity"], finding["device"]) == (severity, v0)
    assert f"{line} from {LINK} " in finding["message"]


def test_an_override_counts_and_the_last_assignment_is_named(v0):
    link_file("RxChannels=3\nTxChannels=1\nRxBufferSize=64\n[SR-IOV]\nCombinedChannels=1")
    write(f"{LINK}.d/1.conf", "[Link]\r\n  RxChannels = 2\r\nTxChannels=\r\n# TxChannels=1\r\n")
    write(f"{LINK}.d/2.conf.bak", "[Link]\nRxChannels=1\n")
    napictl("set", v0, "--channels", "3")
    assert findings()[ID]["message"] == (
        f"udev sets RxChannels=2 from {LINK}.d/1.conf whenever the device appears or is renamed, "
        "against what a profile or an override asks for channels"
    )


@pytest.mark.parametrize(("body", "driver"), [("MTUBytes=9000", "veth"), ("RxChannels=2", "ice")])
def test_other_keys_and_another_namespaces_device_are_no_finding(v0, body, driver):
    link_file(body, driver)
    assert ID not in findings()


@pytest.mark.parametrize(
    ("text", "microseconds", "same"),
    [("50us", 50, True), ("50 us", 50, True), ("50", 50, False), ("0", 0, True)],
)
def test_a_time_without_a_unit_is_in_seconds(text, microseconds, same):
    assert _agrees("RxCoalesceSec", text, microseconds) is same


def test_a_nic_is_known_by_its_slot(tmp_path):
    host = SyntheticHost()
    host.files[LINK] = "[Link]\nIRQAffinityPolicy=spread\n"
    for ifindex, name in enumerate(("eth0", "eth1"), 2):
        host.nic(name)
        record = f"E:ID_PATH=pci-0000:02:00.0\nE:ID_NET_LINK_FILE={LINK}\n"
        host.files[f"/run/udev/data/n{ifindex}"] = record
    recorded = ("--from", host.save(tmp_path))
    assert ID not in findings("eth0", *recorded)
    assert "IRQAffinityPolicy=spread" in findings("eth1", *recorded)[ID]["message"]
