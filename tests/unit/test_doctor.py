"""The checks that need hardware or services that a namespace lacks."""

import re
import shlex
from collections import Counter
from dataclasses import replace
from typing import get_args

import pytest

from napictl.core.changes import Address, Change
from napictl.core.keys import Slot, UnitKey
from napictl.core.model import App, Descriptor, Epoll
from napictl.core.polls import Polls, Task
from napictl.discover.survey import Survey
from napictl.doctor.examine import check
from napictl.doctor.finding import Finding
from napictl.doctor.gather import gather
from napictl.host.recorded import RecordedHost
from napictl.monitor.activity import Activity, DeviceActivity, QueueActivity
from napictl.render.findings import finding_lines
from napictl.server.harm import Cause
from napictl.server.measure import Measurement, surroundings
from napictl.server.model import Observation, Starvation, Traffic, Worker
from napictl.state.daemon import BackOff, DaemonStatus
from napictl.state.journal import Journal
from tests.support.findings import faults, findings
from tests.support.hosts import SyntheticHost
from tests.support.running import HOSTS, ROOT, napictl

PREFERRING = {"prefer-busy-poll": "on", "busy-poll-usecs": 0, "busy-poll-budget": 64}
SUSPEND20 = {"defer-hard-irqs": 100, "gro-flush-timeout": 20_000, "irq-suspend-timeout": 20_000_000}


DEMO = App(UnitKey("demo"), "demo")


class Case:
    """A host with one NIC whose IRQs are spread, and facts that a snapshot can't hold."""

    def __init__(self, folder, suspending=False, driver="ice", **host):
        self.folder, self.host, self.facts = folder, SyntheticHost(**host), {"recorded": False}
        self.sampled, self.activity, self.starved = None, None, ()
        self.irqs = self.host.nic("eth0", node=0, driver=driver)
        for cpu, irq in enumerate(self.irqs):
            self.host.route(irq, str(cpu))
        for napi in self.host.netlink["napi"] if suspending else ():
            napi |= SUSPEND20

    def findings(self):
        survey = Survey(RecordedHost.load(str(self.host.save(self.folder))))
        devices = survey.receiving().devices
        facts = replace(gather(survey, Journal(self.folder), devices, None, None), **self.facts)
        if self.sampled:
            around = surroundings(survey, devices)
            server = Observation(DEMO, self.sampled, surroundings=around, starvations=self.starved)
            facts = replace(facts, measured=Measurement([server], self.activity, saw_waits=True))
        elif self.activity:
            facts = replace(facts, measured=Measurement((), self.activity))
        return {f.id: f._replace(fix=f.fix and str(f.fix)) for f in check(facts)}

    def mend(self, finding_id):
        """Plan the fix, give the host its outcome, and see the finding go."""
        finding = self.findings()[finding_id]
        for command in finding.fix.split(" && "):
            options = ("--dry-run", "--json", "--from", self.host.save(self.folder))
            for change in napictl(*shlex.split(command)[1:], *options).json["changes"]:
                if change["setting"] == "irq-cpus":
                    self.host.route(change["irq"], change["new"])
                elif change["setting"] == "gro-flush-timeout":
                    self.host.files[f"{self.host.paths['eth0']}/gro_flush_timeout"] = str(
                        change["new"]
                    )
        assert finding_id not in self.findings()
        return finding

    def second(self, polls, interrupts=0, of_the_last=0):
        """Let a second pass in which the first queue does this, and the last only interrupts."""
        [device] = Survey(RecordedHost.load(str(self.host.save(self.folder)))).receiving().devices
        counts = [(interrupts, polls), (0, Polls()), (0, Polls()), (of_the_last, Polls())]
        queues = tuple(
            QueueActivity(queue, None, fired, None, None, own)
            for queue, (fired, own) in zip(device.rx.values(), counts, strict=True)
        )
        fired = interrupts + of_the_last
        nic = DeviceActivity(device, polls.packets, fired, 0, queues, {8193: polls}, polls)
        self.activity = Activity(10**9, (nic,), {}, 0, 0, 0, polls.packets)

    def cpus_of(self, irq):
        return self.host.files[f"/proc/irq/{irq}/smp_affinity_list"].strip()

    def workers(self, *cpus, values=PREFERRING):
        """One for each queue, in order."""
        self.sampled = tuple(
            Worker(
                Epoll((Descriptor(0, 1, 3 + queue),), values),
                "demo",
                DEMO.key,
                DEMO.name,
                traffic=Traffic(Counter([8193 + queue])),
                cpus=frozenset(allowed),
            )
            for queue, allowed in enumerate(cpus)
        )


@pytest.mark.parametrize("snapshot", sorted(HOSTS.glob("*.json")), ids=lambda path: path.stem)
def test_an_untuned_host_has_no_other_fault_and_says_what_a_snapshot_lacks(snapshot):
    expected = {"irq-on-isolated-cpu"} if snapshot.stem == "ice-managed-irq-isolation" else set()
    assert faults("--from", snapshot).keys() == expected
    assert "snapshot" in findings("--from", snapshot)["not-checked"]["message"]


@pytest.mark.parametrize(("kernel", "raised"), [("6.1", True), ("6.12", True), ("6.13", False)])
def test_kernel_support(tmp_path, kernel, raised):
    assert ("kernel-without-suspension" in Case(tmp_path, kernel=kernel).findings()) == raised


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_device_wide_values_are_checked_on_old_kernels(tmp_path, kernel):
    case = Case(tmp_path, kernel=kernel)
    case.host.files[f"{case.host.paths['eth0']}/napi_defer_hard_irqs"] = "2\n"
    assert case.mend("defer-without-timeout").fix == "napictl set eth0 --gro-flush-timeout 20us"


def test_a_preferring_program_on_an_old_kernel_is_not_sent_to_a_failing_command(tmp_path):
    case = Case(tmp_path, kernel="6.12")
    case.workers({0})
    assert case.findings()["app-without-suspend"].fix.startswith("use Linux 6.13")


def test_a_fix_names_queues_where_the_driver_links_them(tmp_path):
    case = Case(tmp_path)
    case.host.netlink["napi"][2]["defer-hard-irqs"] = 5
    assert " --queues 2 " in case.findings()["defer-without-timeout"].fix


@pytest.mark.parametrize(("suspending", "severity"), [(False, "info"), (True, "warning")])
def test_queues_piled_on_one_cpu(tmp_path, suspending, severity):
    case = Case(tmp_path, suspending)
    for irq in case.irqs:
        case.host.route(irq, "0-7", "5")
    assert case.mend("queues-on-one-cpu").severity == severity


def test_a_pile_that_was_asked_for_or_cannot_be_helped_is_no_finding(tmp_path):
    asked, alone = Case(tmp_path), Case(tmp_path, cpus=1)
    asked.facts["pinned"] = frozenset(asked.irqs)
    for case in (asked, alone):
        for irq in case.irqs:
            case.host.route(irq, "0")
        assert "queues-on-one-cpu" not in case.findings()


def test_irqs_on_isolated_cpus_are_moved_off(tmp_path):
    case = Case(tmp_path, isolated=[0, 3])
    finding = case.mend("irq-on-isolated-cpu")
    assert (finding.severity, "isolated CPU 0,3" in finding.message) == ("warning", True)


def test_irqs_that_were_pinned_to_isolated_cpus_stay_there(tmp_path):
    case = Case(tmp_path, isolated=[0, 2, 3])
    case.facts["pinned"] = frozenset(case.irqs[3:])
    case.mend("irq-on-isolated-cpu")
    assert case.cpus_of(case.irqs[3]) == "3"


def test_a_snapshot_cannot_tell_who_asked_for_a_narrow_mask(tmp_path):
    case = Case(tmp_path, isolated=[3])
    assert not faults("--from", case.host.save(tmp_path))
    case.host.route(case.irqs[3], "0-7", "3")
    assert "irq-on-isolated-cpu" in faults("--from", case.host.save(tmp_path))


def test_managed_irqs_get_no_command_that_would_fail(tmp_path):
    case = Case(tmp_path, True, isolated=[3])
    case.host.modes |= {f"/proc/irq/{irq}/smp_affinity": "0444" for irq in case.irqs}
    case.workers({5})
    for finding in ("irq-on-isolated-cpu", "worker-on-other-cpu"):
        assert case.findings()[finding].fix.startswith("the kernel manages")


def test_a_pending_move_is_told_from_a_failed_one(tmp_path):
    case = Case(tmp_path)
    assert not {"irq-move-pending", "irq-move-failed"} & case.findings().keys()
    case.host.route(case.irqs[1], "1", "6")
    assert case.findings()["irq-move-pending"].severity == "info"
    case.facts["strays"] = {case.irqs[1]: True}
    assert "irq-move-pending" not in case.findings()
    assert "CPU 6 still takes" in case.findings()["irq-move-failed"].message


@pytest.mark.parametrize(
    ("finding", "cpus", "severity"),
    [("worker-on-other-cpu", (3, 2), "info"), ("worker-on-other-node", (7, 5), "warning")],
)
def test_irqs_follow_distant_workers(tmp_path, finding, cpus, severity):
    case = Case(tmp_path, True, nodes=2)
    case.workers({cpus[0]}, {cpus[1]}, range(8))
    assert case.mend(finding).severity == severity
    assert [case.cpus_of(irq) for irq in case.irqs] == [*map(str, cpus), "2", "3"]


@pytest.mark.parametrize(
    ("cpus", "severity"),
    [
        (({0}, {1}), None),
        (({0}, {0}, range(8)), "warning"),
        (({0}, {1}, {0, 1}), "warning"),
        (({0, 1}, {0, 1}, range(8)), None),
    ],
)
def test_workers_that_outnumber_their_cpus(tmp_path, cpus, severity):
    case = Case(tmp_path, True)
    case.workers(*cpus)
    finding = case.findings().get("workers-share-cpu")
    assert (finding and finding.severity) == severity


def test_a_thread_that_only_accepts_may_share_a_worker_s_cpu(tmp_path):
    case = Case(tmp_path, True)
    case.workers({0}, {0})
    case.sampled[0].traffic.listens = True
    assert "workers-share-cpu" not in case.findings()


def test_the_verdict_gives_the_interrupt_rate_of_a_nic(tmp_path):
    case = Case(tmp_path, True)
    case.workers({0})
    [device] = Survey(RecordedHost.load(str(case.host.save(tmp_path)))).receiving().devices
    nic = DeviceActivity(device, packets=1000, interrupts=70, other_interrupts=10, queues=())
    case.activity = Activity(500_000_000, (nic,), {}, 0, 0, 970, 1000)
    figures = "97% busy-polled, 120 interrupts/s, no queue goes unpolled"
    assert case.findings()["suspension-working"].message.endswith(figures)


def test_the_place_of_a_worker_that_does_not_poll_is_no_fault(tmp_path):
    case = Case(tmp_path, nodes=2)
    case.workers({7}, values=PREFERRING | {"prefer-busy-poll": "off"})
    assert "worker-on-other-node" not in case.findings()
    case.facts["app_named"] = True
    assert case.findings()["worker-on-other-node"].severity == "info"


@pytest.mark.parametrize(
    ("policy", "pinned", "suspending", "severity"),
    [
        (False, True, False, "warning"),
        (True, True, True, None),
        (False, False, False, None),
        (True, False, True, "info"),
    ],
)
def test_irqbalance(tmp_path, policy, pinned, suspending, severity):
    case = Case(tmp_path, suspending)
    case.facts["pinned"] = frozenset(case.irqs if pinned else ())
    assert "irqbalance-competes" not in case.findings()
    case.host.services.append({"name": "irqbalance", "pid": 9, "napictl-policy": policy})
    finding = case.findings().get("irqbalance-competes")
    assert (finding and finding.severity) == severity


def test_tuned_is_a_fault_once_a_pin_has_moved(tmp_path):
    case = Case(tmp_path)
    case.host.services.append({"name": "tuned", "pid": 9})
    assert "tuned-competes" not in case.findings()
    case.facts["pinned"] = frozenset(case.irqs)
    assert case.findings()["tuned-competes"].severity == "info"
    [device] = Survey(RecordedHost.load(str(case.host.save(tmp_path)))).receiving().devices
    case.facts["drift"] = [
        Change(device.key, "eth0", "irq-cpus", Slot.queue("rx", 0), Address(), "0", "1")
    ]
    assert case.findings()["tuned-competes"].severity == "warning"


@pytest.mark.parametrize(
    ("driver", "tuned", "daemon", "raised"),
    [
        ("gve", True, None, True),
        ("gve", True, DaemonStatus(1, ""), False),
        ("gve", False, None, False),
    ],
)
def test_a_forgetful_driver_needs_the_daemon(tmp_path, driver, tuned, daemon, raised):
    case = Case(tmp_path, tuned, driver)
    case.facts["daemon"] = daemon
    assert ("settings-not-kept" in case.findings()) == raised


@pytest.mark.parametrize(("name", "raised"), [("eth0", True), ("eth1", False)])
def test_the_daemon_s_back_off_is_reported_for_examined_devices(tmp_path, name, raised):
    case = Case(tmp_path)
    case.facts["daemon"] = DaemonStatus(1, "", backoffs=(BackOff(name, "irq-cpus"),))
    assert ("daemon-backing-off" in case.findings()) == raised


def test_messages_wrap_but_a_fix_stays_on_one_line():
    fix = "napictl set " + "eth0 " * 40
    lines = [
        line.text for line in finding_lines([Finding("x", "error", "eth0", "word " * 60, fix)])
    ]
    assert [line for line in lines if len(line) > 100] == [f"  fix: {fix}"]
    assert (lines[0], lines[-1]) == ("error: eth0: x", "1 error.")


def test_the_docs_list_exactly_the_findings_that_exist():
    sources = [*(ROOT / "napictl/doctor").glob("*.py"), ROOT / "napictl/kinds/napi.py"]
    text = "".join(path.read_text() for path in sources)
    first_arguments = re.findall(r"(?<!class )\b(?:Finding|Concern)\(\s*([^,]+),", text)
    ids = {name for argument in first_arguments for name in re.findall('"(.+?)"', argument)}
    assert sorted(argument for argument in first_arguments if '"' not in argument) == sorted(
        ["concern.id"] * 2 + ["harm.cause"]
    )
    ids |= set(get_args(Cause))
    rows = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/doctor.md").read_text(), re.M)
    assert set(rows) == ids
    manual = (ROOT / "man/napictl.8").read_text().partition(".Sh FINDINGS")[2].partition(".Sh ")[0]
    assert re.findall(r"^\.Li (.*)", manual, re.M) == sorted(ids)


def starved(napi=8193, thread=1, is_held=False, spins=False):
    return Starvation("eth0", napi - 8193, napi, Task(1, thread), 20_123_456, is_held, spins)


@pytest.mark.parametrize(
    ("queues", "seen", "causes"),
    [
        (1, [starved(spins=True)], {"epoll-zero-timeout"}),
        (1, [starved(is_held=True, spins=True)], {"epoll-local-clients"}),
        (1, [starved()], {"queue-starved"}),
        (2, [starved(is_held=True)], {"epoll-several-napis"}),
        (2, [starved(spins=True), starved(8194)], {"epoll-several-napis"}),
        (2, [starved(spins=True)], {"epoll-several-napis", "epoll-zero-timeout"}),
        # The sample missed the second queue, but one thread suspends both.
        (1, [starved(), starved(8194)], {"epoll-several-napis"}),
        (1, [starved(), starved(8194, thread=2)], {"queue-starved"}),
    ],
)
def test_a_starved_queue_has_its_cause_named_or_is_said_to_have_none(
    tmp_path, queues, seen, causes
):
    case = Case(tmp_path, True)
    case.workers({0})
    case.sampled[0].traffic.connections.update(range(8193, 8193 + queues))
    case.starved = tuple(seen)
    found = {key: f for key, f in case.findings().items() if key in get_args(Cause)}
    assert found.keys() == causes
    assert all("20.1ms" in f.message and f.severity == "warning" for f in found.values())
    assert ("cause is unknown" in str(found)) == ("queue-starved" in causes)


@pytest.mark.parametrize(
    ("packets", "empty", "defer", "raised"),
    [(80, 6683, 100, True), (80, 593, 8, False), (3, 300, 100, False), (0, 900, 2, False)],
)
def test_empty_polls_must_be_many_and_far_outnumber_packets(
    tmp_path, packets, empty, defer, raised
):
    case = Case(tmp_path, True)
    for napi in case.host.netlink["napi"][:3]:
        napi["defer-hard-irqs"] = defer
    case.host.netlink["napi"][3]["defer-hard-irqs"] = 50
    case.second(Polls(packets, empty_polls=empty))
    finding = case.findings().get("empty-polls")
    fix = "napictl set eth0 --queues 0-2 --defer-hard-irqs 2"
    assert (finding and finding.fix) == (fix if raised else None)


# The first four were counted under memcaslap in an emulated guest.
@pytest.mark.parametrize(
    ("deferring", "interrupts", "unmaskings", "batches", "fix"),
    [
        (4, 7087, 3583, 2585, "napictl set eth0 --preset base"),  # vmxnet3
        (4, 122, 1, 2316, None),  # virtio_net
        (4, 7, 4, 2508, None),  # e1000e
        (0, 3029, 1558, 2138, None),  # e1000e, without deferral
        (4, 900, 880, 900, None),  # each packet comes after deferral has ended
        (4, 60, 0, 60, None),
        (2, 900, 0, 900, "napictl set eth0 --queues 0-1 --preset base"),
        (2, 0, 0, 900, None),
    ],
)
def test_interrupts_that_deferral_should_have_masked(
    tmp_path, deferring, interrupts, unmaskings, batches, fix
):
    case = Case(tmp_path)
    for napi in case.host.netlink["napi"][:deferring]:
        napi |= SUSPEND20
    polls = Polls(5000, polls_with_packets=batches, unmaskings=unmaskings)
    case.second(polls, interrupts, of_the_last=5000 * (0 < deferring < 4))
    finding = case.findings().get("interrupts-despite-deferral")
    assert (finding and finding.fix) == fix
