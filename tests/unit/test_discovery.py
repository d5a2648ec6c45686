import json

import pytest

from tests.support.hosts import SyntheticHost
from tests.support.running import HOSTS, napictl

RECORDED = sorted(path for path in HOSTS.glob("*.json") if '"expected"' in path.read_text())


def mapping(path):
    return {
        device["name"]: {
            kind: [queue["irq"] for queue in device["queues"] if queue["type"] == kind]
            for kind in ("rx", "tx")
        }
        for device in napictl("show", "--json", "--from", path).json["devices"]
    }


def altered(tmp_path, name, alter):
    document = json.loads((HOSTS / name).read_text())
    alter(document)
    (path := tmp_path / "host.json").write_text(json.dumps(document))
    return path, document["expected"]


def drop(prefix):
    def alter(document):
        document["files"] = {p: t for p, t in document["files"].items() if not p.startswith(prefix)}

    return alter


VARIANTS = {
    "as recorded": lambda document: None,
    "names only in /proc/interrupts": drop("/sys/kernel/irq/"),
    "names only in sysfs": drop("/proc/interrupts"),
    "no netlink": lambda document: document.pop("netlink"),
    "dumps in another order": lambda document: [v.reverse() for v in document["netlink"].values()],
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("host", RECORDED, ids=lambda path: path.stem)
def test_recorded_hosts_give_their_mapping(tmp_path, host, variant):
    path, expected = altered(tmp_path, host.name, VARIANTS[variant])
    if variant == "no netlink" and host.stem in ("mlx4-two-ports-netlink", "mlx5-multi-pf"):
        for queues in expected.values():  # their names settle nothing
            queues.update({kind: [None] * len(irqs) for kind, irqs in queues.items()})
    assert mapping(path) == expected


def test_names_may_be_stale_after_a_rename(tmp_path):
    def rename(document):
        for path, text in document["files"].items():
            document["files"][path] = text.replace("ens5-", "eth0-")

    path, expected = altered(tmp_path, "ena-unnamed-vectors.json", rename)
    assert mapping(path) == expected


@pytest.mark.parametrize(
    "middle",
    [
        "IR-PCI-MSIX-0000:01:00.0    {n}-edge     ",
        "PCI-MSI 52428{n}-edge     ",
        "ITS-MSI 52428{n} Edge     ",
        "GICv3  4{n} Level    ",
        "Hyper-V PCIe MSI 13421{n}-edge     ",
        "PCI-MSI-edge     ",
        "xen-pirq    -msi-x    ",
    ],
)
def test_formats_of_proc_interrupts(tmp_path, middle):
    host = SyntheticHost(cpus=4, offline=[2])
    irqs = host.nic("eth0", driver="i40e", linked=False)
    lines = ["           CPU0       CPU1       CPU3"]
    for n, irq in enumerate(irqs):
        name = host.files.pop(f"/sys/kernel/irq/{irq}/actions").strip()
        lines.append(f" {irq}:          7          0 4294967295  {middle.format(n=n)} {name}")
    host.files["/proc/interrupts"] = "\n".join([*lines, "IPI0:  1  2  3  Rescheduling interrupts"])
    assert mapping(host.save(tmp_path)) == {"eth0": {"rx": irqs, "tx": irqs}}


def test_irq_numbers_with_gaps_and_out_of_order(tmp_path):
    host = SyntheticHost()
    irqs = host.nic("eth0", queues=12, driver="i40e", linked=False)
    shuffled = irqs[5:] + irqs[4::-1]
    for queue, irq in enumerate(shuffled):
        host.files[f"/sys/kernel/irq/{irq}/actions"] = f"i40e-eth0-TxRx-{queue}\n"
    assert mapping(host.save(tmp_path))["eth0"]["rx"] == shuffled


def test_a_shared_legacy_line(tmp_path):
    host = SyntheticHost()
    host.nic("eth0", queues=1, driver="e1000", linked=False)
    host.files = {path: text for path, text in host.files.items() if "msi_irqs" not in path}
    host.files["/sys/devices/pci0000:00/0000:01:00.0/irq"] = "11\n"
    host.files["/sys/kernel/irq/11/actions"] = "uhci_hcd:usb1,eth0\n"
    host.route(11, "0-7", "3")
    path = host.save(tmp_path)
    assert mapping(path) == {"eth0": {"rx": [11], "tx": [11]}}
    assert (
        "shared by uhci_hcd:usb1" in napictl("pin", "eth0", "--cpus", "1", "-n", "--from", path).err
    )


def test_a_tx_queue_keeps_its_own_vector_though_it_shares_the_napi(tmp_path):
    host = SyntheticHost()
    [rx] = host.nic("eth0", queues=1, driver="e1000e")
    host.files[f"/sys/kernel/irq/{rx}/actions"] = "eth0-rx-0\n"
    host.files[f"/sys/kernel/irq/{rx - 1}/actions"] = "eth0\n"
    tx = host.vector("/sys/devices/pci0000:00/0000:01:00.0", "eth0-tx-0")
    queues = napictl("--json", "--from", host.save(tmp_path)).json["devices"][0]["queues"]
    assert [(q["napi"], q["irq"], q["irq_source"]) for q in queues] == [
        (8193, rx, "netlink"),
        (8193, tx, "name"),
    ]


def test_a_napis_irq_tells_its_queue():
    arguments = ["--from", HOSTS / "iavf-irq-link-only.json", "--json"]
    queue = napictl("show", *arguments).json["devices"][0]["queues"][2]
    assert (queue["napi"], queue["irq"], queue["irq_source"]) == (8195, 43, "name")
    changes = napictl("set", "eth0", "--queues", "2", "--preset", "defer20", "-n", *arguments).json
    assert {(change["queue"], change["napi"]) for change in changes["changes"]} == {(2, 8195)}


def test_the_contracts_keys():
    [device] = napictl("--json", "--from", HOSTS / "mlx5-two-nodes.json").json["devices"]
    expected = {"name": "eth0", "ifindex": 2, "driver": "mlx5_core", "up": True, "numa_node": 1}
    assert device.items() >= expected.items()
    expected = {"type": "rx", "id": 1, "napi": 8194, "irq": 539, "irq_source": "netlink"}
    assert (
        device["queues"][1].items() >= (expected | {"cpus": "0-71", "effective_cpus": "71"}).items()
    )
    assert [irq["irq"] for irq in device["other_irqs"]] == [327]


def test_unknown_is_null_and_never_zero():
    [device] = napictl("--json", "--from", HOSTS / "ena-unnamed-vectors.json").json["devices"]
    assert device["numa_node"] is None
    assert {napi["irq_suspend_timeout_ns"] for napi in device["napis"]} == {None}
    assert {queue["napi"] for queue in device["queues"]} == {None}
    assert [irq["names"] for irq in device["other_irqs"]] == [
        ["ena-mgmnt@pci:0000:3b:00.0"],
        [],
        [],
    ]


def test_a_vlan_on_a_bond_and_a_synthetic_nic_resolve_to_their_ports(tmp_path):
    host = SyntheticHost()
    bond = host.link("bond0", kind="bond")
    host.link("bond0.7", kind="vlan", link=bond)
    host.nic("eth0", master=bond)
    host.nic("synthetic", driver="hv_netvsc", master=bond)
    host.nic("enP1s1")
    host.symlinks[f"{host.paths['synthetic']}/lower_enP1s1"] = host.paths["enP1s1"]
    host.nic("bystander")
    path = host.save(tmp_path)
    shown = napictl("show", "bond0.7", "--json", "--from", path).json
    assert [device["name"] for device in shown["devices"]] == ["eth0", "enP1s1"]
    assert shown["stacks"][0]["paths"][1] == ["bond0.7", "bond0", "synthetic", "enP1s1"]
    exported = napictl("export", "--from", path).out
    assert "enP1s1" not in exported and exported.count('"synthetic"') == 1


def test_stacks_that_lead_nowhere(tmp_path):
    host = SyntheticHost()
    host.link("a", kind="bridge", master=3)
    host.link("b", kind="bridge", master=2)
    host.link("guest", kind="macvlan", link=2, **{"link-netnsid": 0})
    path = host.save(tmp_path)
    assert "no port" in napictl("set", "a", "--preset", "base", "-n", "--from", path, expect=1).err
    refusal = napictl("set", "guest", "--preset", "base", "-n", "--from", path, expect=1)
    assert "another network namespace" in refusal.err
