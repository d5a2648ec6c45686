"""Devices whose IRQs sysfs doesn't list."""

import pytest

from tests.support.ports import PortsHost
from tests.support.running import HOSTS, napictl


def platform(handlers, *ports, driver="stmmaceth", queues=1):
    host = PortsHost()
    irqs = [host.handler(name) for name in handlers]
    for number, name in enumerate(ports):
        bus = f"vif-{number}" if driver == "vif" else f"platform/fe{number}00000.ethernet"
        host.port(name, [None] * queues, f"/sys/devices/{bus}", driver)
    return host, irqs


def rx_irqs(host, folder):
    devices = napictl("show", "--json", "--from", host.save(folder)).json["devices"]
    return {d["name"]: [q["irq"] for q in d["queues"] if q["type"] == "rx"] for d in devices}


def test_a_xen_guest_can_be_pinned():
    arguments = ("eth0", "--cpus", "2,3", "-n", "--json", "--from", HOSTS / "xen-netfront.json")
    changes = napictl("pin", *arguments).json["changes"]
    assert {c["irq"]: c["new"] for c in changes if "irq" in c} == {
        70: "2",
        71: "2",
        72: "3",
        73: "3",
    }


def test_xen_goes_by_the_device_and_not_by_the_interfaces_name(tmp_path):
    handlers = ["vif10-q0-rx", "vif1-q0-rx", "vif0-q0-rx"]
    host, irqs = platform(handlers, "vif1", "wan", driver="vif")
    assert rx_irqs(host, tmp_path) == {"vif1": [irqs[2]], "wan": [irqs[1]]}


@pytest.mark.parametrize(
    ("driver", "template"),
    [("stmmaceth", "{}"), ("imx-dwmac", "{}:rx-0"), ("vif", "{}-q0-rx"), ("acme", "acme-{}-rx-0")],
)
def test_similar_names_keep_their_own(tmp_path, driver, template):
    names = ("eth10", "eth1", "eth1-b")
    host, irqs = platform([template.format(name) for name in names], *names, driver=driver)
    assert rx_irqs(host, tmp_path) == {name: [irq] for name, irq in zip(names, irqs, strict=True)}


def test_a_handler_named_after_the_hardware_but_not_its_phy(tmp_path):
    host, irqs = platform(["fe000000.ethernet", "fe000000.ethernet-1:01"], "eth0", driver="acme")
    assert rx_irqs(host, tmp_path) == {"eth0": irqs[:1]}


def test_a_name_that_a_renamed_nic_may_have_had_is_unknown(tmp_path):
    host, _ = platform(["eth0", "eth1"], "wan", "eth0")
    assert rx_irqs(host, tmp_path) == {"wan": [None], "eth0": [None]}


@pytest.mark.parametrize(("handlers", "ports"), [(["mmc0"], ["usb0"]), (["eth7"], [])])
def test_a_nameless_nic_or_a_stray_handler_alone_casts_no_doubt(tmp_path, handlers, ports):
    host, irqs = platform(["eth0", *handlers], "eth0", *ports)
    assert rx_irqs(host, tmp_path)["eth0"] == irqs[:1]


def test_a_vector_that_sysfs_gives_to_another_nic_is_not_taken(tmp_path):
    host, _ = platform([], "eth0", driver="acme")
    [irq] = host.nic("wan", queues=1, driver="igb")
    host.files[f"/sys/kernel/irq/{irq}/actions"] = "eth0-TxRx-0\n"
    assert rx_irqs(host, tmp_path) == {"eth0": [None], "wan": [irq]}


def test_one_irq_of_an_unknown_driver_need_not_serve_its_several_queues(tmp_path):
    host, _ = platform(["eth0", "hif0", "hif1"], "eth0", driver="acme", queues=2)
    assert rx_irqs(host, tmp_path) == {"eth0": [None, None]}


@pytest.mark.parametrize(
    ("driver", "words"), [("stmmaceth", "IRQs are unknown"), ("hv_netvsc", "has no interrupts")]
)
def test_unknown_is_not_none(tmp_path, driver, words):
    path = platform(["eth10"], "eth1", driver=driver)[0].save(tmp_path)
    assert words in napictl("pin", "eth1", "--cpus", "1", "-n", "--from", path, expect=1).err
    assert (words in napictl("show", "--from", path).out) == (driver == "stmmaceth")


def test_a_snapshot_keeps_what_the_search_found(tmp_path, monkeypatch):
    host, irqs = platform(["eth0"], "eth0")
    host.install(monkeypatch, tmp_path)
    (path := tmp_path / "again.json").write_text(napictl("snapshot").out)
    assert (
        napictl("show", "--json", "--from", path).json["devices"][0]["queues"][0]["irq"] == irqs[0]
    )
