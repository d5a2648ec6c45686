"""An IRQ has one value, through whichever interface it is reached."""

import pytest

from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.gather import _with_drift
from napictl.state.journal import Journal
from tests.support.memory import Clock
from tests.support.ports import BDF, PCI, PortsHost
from tests.support.rounds import Rounds
from tests.support.running import HOSTS, napictl

ASYNC, COMP = 101, (102, 103, 104)


def plan(source, *arguments):
    """The result, and each IRQ's new CPUs. No IRQ may come twice."""
    result = napictl("pin", *arguments, "--dry-run", "--json", "--from", source)
    changes = [c for c in result.json["changes"] if c["setting"] == "irq-cpus"]
    assert len({change["irq"] for change in changes}) == len(changes)
    return result, {change["irq"]: change["new"] for change in changes}


def switchdev(**options):
    host = PortsHost(**options)
    host.vector(PCI, f"mlx5_async0@pci:{BDF}")
    for number in range(3):
        host.vector(PCI, f"mlx5_comp{number}@pci:{BDF}")
    host.port("pf", COMP)
    for name in ("rep1", "rep10"):
        host.port(name, COMP[:1])
    return host


@pytest.fixture
def host(monkeypatch, tmp_path):
    return switchdev().install(monkeypatch, tmp_path)


def sections(**cpus):
    return "".join(
        f'[[device]]\nmatch = {{ name = "{n}" }}\ncpus = "{c}"\n' for n, c in cpus.items()
    )


def assert_settled(host):
    """No drift for the host or any one port, and nothing for the daemon to do."""
    napictl("diff")
    for name in ("pf", "rep1"):
        assert napictl("apply", "--device", name, "--dry-run", "--json").json["changes"] == []
    host.writes.clear()
    assert (Rounds(host).run(), host.writes) == ([], [])


@pytest.mark.parametrize(
    ("ports", "queues"),
    [(["eno1", "eno1d1"], range(52, 60)), (["eno1"], range(52, 56)), (["eno1d1"], range(56, 60))],
)
def test_two_ports_of_a_function_have_their_own_queue_vectors(ports, queues):
    source = HOSTS / "mlx4-two-ports-netlink.json"
    _, placed = plan(source, *ports, "--cpus", "2-9", "--other-cpus", "0")
    assert placed == {51: "0"} | {irq: str(cpu) for cpu, irq in enumerate(queues, 2)}
    for device in napictl("show", *ports, "--json", "--from", source).json["devices"]:
        assert [irq["irq"] for irq in device["other_irqs"]] == [51]


@pytest.mark.parametrize("kernel", ["6.1", "6.13"])
def test_the_first_port_places_a_shared_irq_and_the_rest_follow(tmp_path, kernel):
    host = switchdev(kernel=kernel)
    [later] = host.nic("eth9", queues=1, bus=0x5E)
    arguments = ("rep10", "eth9", "pf", "rep1", "--cpus", "2-5", "--other-cpus", "0")
    result, placed = plan(host.save(tmp_path), *arguments)
    assert placed == {ASYNC: "0", 102: "2", 103: "3", 104: "4", later - 1: "0", later: "5"}
    xps = [c for c in result.json["changes"] if c["setting"] == "xps-cpus" and c["queue"] == 0]
    assert {c["device"]: c["new"] for c in xps} == {
        "pf": "2",
        "rep1": "2",
        "rep10": "2",
        "eth9": "5",
    }
    assert "wraps" not in result.err and "warning" not in result.err


def test_whoever_else_moves_is_named(tmp_path):
    source = switchdev().save(tmp_path)
    result, placed = plan(source, "rep1", "--cpus", "7", "--other-cpus", "0")
    assert placed == {ASYNC: "0", 102: "7"}
    assert "rep1: IRQ 102 also serves pf, rep10" in result.err
    assert "rep1" not in plan(source, "pf", "--queues", "1-2", "--cpus", "6-7")[0].err
    assert "shares queue IRQs with rep1, rep10" in napictl("show", "pf", "--from", source).out


def test_other_cpus_moves_a_shared_queue_vector_only_if_all_its_ports_are_named(tmp_path):
    host = PortsHost()
    irqs = [host.vector(PCI, f"mana_q{number}@pci:{BDF}") for number in range(2)]
    for name in ("a", "b"):
        host.port(name, [None, None], driver="mana")
    source, arguments = host.save(tmp_path), ("--queues", "0", "--cpus", "5", "--other-cpus", "0")
    result, placed = plan(source, "a", *arguments)
    assert placed == {irqs[0]: "5"} and f"IRQ {irqs[1]} also serves b, so it stays" in result.err
    assert plan(source, "a", "b", *arguments)[1] == {irqs[0]: "5", irqs[1]: "0"}


@pytest.mark.parametrize("sibling", ["eth10", "renamed", None], ids=str)
def test_a_siblings_vectors_stay_though_it_is_renamed_or_in_another_namespace(tmp_path, sibling):
    host = PortsHost()
    names = ("eth1-FWeventq", "eth10-Rx0", "eth1-Rx0")
    events, _, own = (host.vector(PCI, name) for name in names)
    for name in filter(None, ("eth1", sibling)):
        host.port(name, [None], driver="cxgb4")
    _, placed = plan(host.save(tmp_path), "eth1", "--cpus", "3", "--other-cpus", "0")
    assert placed == {events: "0", own: "3"}


def test_a_sibling_with_unknown_irqs_may_have_any_queue_vector(tmp_path):
    host = PortsHost()
    events, own, _ = (host.vector(PCI, f"mlx4-{name}@{BDF}") for name in ("async", 1, 2))
    host.port("a", [own], driver="mlx4_core")
    host.port("b", [None], driver="mlx4_core")
    result, placed = plan(host.save(tmp_path), "a", "--cpus", "3", "--other-cpus", "0")
    assert placed == {events: "0", own: "3"} and "b may use the same IRQs" in result.err


def test_nics_on_one_legacy_line(tmp_path):
    host = PortsHost()
    line = host.handler("eth10,uhci_hcd:usb1,eth1")
    for slot, name in enumerate(("eth1", "eth10")):
        host.port(name, [None], device := f"/sys/devices/pci0000:00/0000:00:0{slot}.0", "e1000")
        host.files[f"{device}/irq"] = f"{line}\n"
    assert plan(host.save(tmp_path), "eth10", "eth1", "--cpus", "4,5")[1] == {line: "4"}
    assert "also serves eth10" in plan(host.save(tmp_path), "eth1", "--cpus", "4")[0].err


def test_a_shared_irq_is_written_once_and_comes_back(host):
    napictl("pin", "pf", "rep1", "rep10", "--cpus", "2-4", "--other-cpus", "1", "--no-xps")
    assert (host.cpus(ASYNC, *COMP), len(host.writes)) == (["1", "2", "3", "4"], 4)
    assert_settled(host)
    napictl("undo")
    assert host.cpus(ASYNC, *COMP) == ["0-7"] * 4


def test_the_last_command_decides_for_good(host):
    steps = [("pf", "0", "2"), ("rep1", "0", "7"), ("pf", "1", "3"), ("pf", "0", "5")]
    for (name, queue, cpu), expected in zip(steps, "2775", strict=True):
        napictl("pin", name, "--queues", queue, "--cpus", cpu)
        assert host.cpus(102) == [expected]
        assert_settled(host)
    napictl("undo")
    assert host.cpus(102) == ["7"]
    assert_settled(host)


def test_the_last_section_decides_and_a_command_outranks_it(host, write_profile):
    write_profile(sections(pf="2-4", rep1="7"))
    assert Rounds(host).run() == []
    assert host.cpus(*COMP) == ["7", "3", "4"]
    assert_settled(host)
    napictl("pin", "rep10", "--cpus", "5")
    assert host.cpus(102) == ["5"]
    assert_settled(host)


@pytest.mark.parametrize("names", [[()], [("rep1",), ("pf",)], [("pf",), ("rep1",)]], ids=str)
def test_reset_finds_the_original_behind_a_siblings_pin(host, names):
    napictl("pin", "pf", "--cpus", "2-4")
    napictl("pin", "rep1", "--cpus", "7")
    for each in names:
        napictl("reset", *each)
        assert_settled(host)
    assert host.cpus(*COMP) == ["0-7"] * 3


def test_one_revert_takes_back_the_pins_of_two_ports(host, monkeypatch):
    clock = Clock(monkeypatch)
    napictl("pin", "pf", "--cpus", "2-4", "--revert-after", "60")
    napictl("pin", "rep1", "--cpus", "7", "--revert-after", "60")
    clock.advance(61)
    assert Rounds(host).run() == []
    assert host.cpus(*COMP) == ["0-7"] * 3
    assert napictl("status", "--json").json["transactions"] == []


def test_doctor_knows_that_a_siblings_profile_pinned_it(host, write_profile):
    write_profile(sections(pf="2-4"))
    napictl("apply")
    survey = Survey(host)
    facts = Facts(survey, survey.select(["rep1"]).devices)
    assert 102 in _with_drift(facts, Journal(), ["rep1"]).pinned
