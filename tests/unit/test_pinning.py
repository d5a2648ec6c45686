import json

import pytest

from tests.support.hosts import SyntheticHost
from tests.support.running import HOSTS, napictl


@pytest.fixture
def pin(tmp_path):
    def run(host, *arguments, expect=0):
        path = host.save(tmp_path) if isinstance(host, SyntheticHost) else HOSTS / host
        return napictl("pin", *arguments, "--dry-run", "--json", "--from", path, expect=expect)

    return run


def placed(result, setting="irq-cpus", device=None):
    changes = [c for c in result.json["changes"] if device in (None, c["device"])]
    return {c.get("queue", "other"): c["new"] for c in changes if c["setting"] == setting}


def one_nic(queues=4, node=-1, **host_options):
    host = SyntheticHost(**host_options)
    host.nic("eth0", queues, node)
    return host


@pytest.mark.parametrize(
    ("arguments", "cpus"),
    [
        (["--cpus", "7,2,5,3"], {0: "7", 1: "2", 2: "5", 3: "3"}),
        (["--cpus", "4-N"], {0: "4", 1: "5", 2: "6", 3: "7"}),
        (["--cpus", "4,5", "--queues", "3,1"], {3: "4", 1: "5"}),
        (["--cpus", "4", "--cpus", "6", "--queues", "0", "--queues", "N"], {0: "4", 3: "6"}),
    ],
)
def test_the_nth_queue_gets_the_nth_cpu_and_xps_goes_along(pin, arguments, cpus):
    result = pin(one_nic(), "eth0", *arguments)
    assert placed(result) == placed(result, "xps-cpus") == cpus
    assert "wraps" not in result.err


def test_fewer_cpus_wrap_with_a_notice(pin):
    result = pin(one_nic(), "eth0", "--cpus", "1-3", "--no-xps")
    assert placed(result) == {0: "1", 1: "2", 2: "3", 3: "1"}
    assert placed(result, "xps-cpus") == {}
    assert "wraps" in result.err


def test_split_vectors_go_together(pin):
    changes = pin("virtio-queue-link-only.json", "ens3", "--cpus", "2,1").json["changes"]
    assert changes[0] == {
        "device": "ens3",
        "queue": 0,
        "queue_type": "rx",
        "irq": 25,
        "setting": "irq-cpus",
        "old": "0-3",
        "new": "2",
    }
    assert {c["irq"]: c["new"] for c in changes if "irq" in c} == {
        25: "2",
        26: "2",
        27: "1",
        28: "1",
    }


def test_a_napis_thread_goes_along(pin):
    host = one_nic(queues=1)
    host.netlink["napi"][0]["pid"] = 77
    host.files["/proc/77/status"] = "Name:\tnapi/eth0-8193\nCpus_allowed_list:\t0-7\n"
    assert placed(pin(host, "eth0", "--cpus", "5"), "thread-cpus") == {0: "5"}


def test_other_cpus_takes_every_vector_outside_the_selection(pin):
    assert placed(pin(one_nic(), "eth0", "--other-cpus", "0-1")) == {"other": "0-1"}
    result = pin(one_nic(queues=2), "eth0", "--queues", "1", "--cpus", "5", "--other-cpus", "0-1")
    assert placed(result) == {"other": "0-1", 0: "0-1", 1: "5"}


def test_local_takes_cores_before_siblings_and_leaves_out_isolated_and_offline(pin):
    host = one_nic(queues=5, node=1, cpus=16, nodes=2, siblings=True, isolated=[8, 9], offline=[10])
    assert placed(pin(host, "eth0", "--cpus", "local")) == dict(
        enumerate(["11", "12", "14", "13", "15"])
    )
    assert placed(pin(host, "eth0", "--cpus", "isolated", "--queues", "0-1")) == {0: "8", 1: "9"}


@pytest.mark.parametrize("lacking", ["nothing", "/node", "af:00.0/numa_node"])
def test_local_is_the_node_of_each_vector(pin, tmp_path, lacking):
    document = json.loads((HOSTS / "mlx5-multi-pf.json").read_text())
    document["files"] = {p: t for p, t in document["files"].items() if not p.endswith(lacking)}
    (path := tmp_path / "multi-pf.json").write_text(json.dumps(document))
    result = pin(path, "eth2", "--cpus", "local", "--other-cpus", "local")
    assert list(placed(result, "xps-cpus").values()) == ["0", "12", "1", "13", "2"]
    irqs = {c["irq"]: c["new"] for c in result.json["changes"] if "irq" in c}
    assert irqs == {35: "0-11", 38: "12-23", 36: "0", 39: "12", 40: "1", 41: "13", 42: "2"}


@pytest.mark.parametrize(
    ("queues", "cpus"), [((), ["0-11", "12-23"] * 2 + ["0-11"]), (("--queues", "3"), ["12-23"])]
)
def test_local_rps_is_the_node_of_each_queue(queues, cpus):
    source = ("-n", "--json", "--from", HOSTS / "mlx5-multi-pf.json")
    result = napictl("set", "eth2", "--rps-cpus", "local", *queues, *source)
    assert list(placed(result, "rps-cpus").values()) == cpus


def test_local_keeps_off_nohz_full_cpus_and_isolated_does_not_select_them(pin):
    host = "ice-managed-irq-isolation.json"
    assert placed(pin(host, "eth0", "--cpus", "local")) == dict(enumerate("0101"))
    assert "no online CPU is isolated" in pin(host, "eth0", "--cpus", "isolated", expect=1).err


def test_an_unknown_node_is_not_node_0(pin):
    result = pin(one_nic(cpus=4, nodes=2), "eth0", "--cpus", "local")
    assert set(placed(result).values()) == {"0", "1", "2", "3"}
    assert "NUMA node is unknown" in result.err


def test_ports_continue_along_the_list_in_pci_order(pin):
    host = SyntheticHost(nodes=2)
    for name, bus, node in (("a", 0x3B, 0), ("b", 0x0A, 0), ("c", 0xAF, 1)):
        host.nic(name, queues=2, bus=bus, node=node)
    for cpus, firsts in (("1-6", ["3", "1", "5"]), ("local", ["2", "0", "4"])):
        result = pin(host, "a", "b", "af:00.0", "--cpus", cpus)
        assert [placed(result, device=name)[0] for name in "abc"] == firsts


def test_sets_are_compared_beyond_64_cpus(pin):
    host = SyntheticHost(cpus=72)
    [irq] = host.nic("eth0", queues=1)
    host.route(irq, "64")
    host.files[f"{host.paths['eth0']}/queues/tx-0/xps_cpus"] = "01,00000000,00000000\n"
    assert pin(host, "eth0", "--cpus", "64").json["changes"] == []


@pytest.mark.parametrize(
    ("cpus", "words"),
    [("1-3", "CPU 2 is offline"), ("8", "no CPU 8"), ("isolated", "no online CPU is isolated")],
)
def test_cpus_that_cannot_be_had(pin, cpus, words):
    assert words in pin(one_nic(offline=[2]), "eth0", "--cpus", cpus, expect=1).err


def test_a_managed_irq_is_refused_and_sudo_is_not_suggested(pin):
    host = SyntheticHost()
    irqs = host.nic("eth0")
    host.modes[f"/proc/irq/{irqs[2]}/smp_affinity"] = "0444"
    error = pin(host, "eth0", "--cpus", "0-3", expect=1).err
    assert f"kernel manages the affinity of IRQ {irqs[2]}" in error
    assert "root" not in error and "sudo" not in error


def test_an_unknown_mapping_is_never_guessed(pin):
    host = SyntheticHost()
    for irq in host.nic("eth0", driver="mystery", linked=False):
        host.files[f"/sys/kernel/irq/{irq}/actions"] = "mystery\n"
    for arguments in (["--cpus", "0"], ["--other-cpus", "0"]):
        assert "unknown which IRQ" in pin(host, "eth0", *arguments, expect=1).err


@pytest.mark.parametrize("cooperates", [False, True])
def test_irqbalance_earns_a_warning_unless_it_asks_us(pin, cooperates):
    host = one_nic()
    host.services = [{"name": "irqbalance", "pid": 5, "napictl-policy": cooperates}]
    assert ("irqbalance" in pin(host, "eth0", "--cpus", "0-3").err) != cooperates
