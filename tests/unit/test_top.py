"""Rates and the live view, on NICs that we lack and with faults that a kernel won't make."""

import re

import pytest

from napictl.core.polls import Polls
from napictl.core.units import SECOND
from napictl.discover.survey import Survey
from napictl.host.recorded import RecordedHost
from napictl.monitor.activity import between
from napictl.monitor.counters import Sampler
from napictl.render.metrics import METRICS, PREFIX
from napictl.render.table import padded
from napictl.top.document import report_document
from napictl.top.rows import rate, report_lines
from napictl.top.view import BLOCKS, HISTORY, History, LiveView, sparkline
from napictl.top.watch import TopReport
from tests.support.hosts import SyntheticHost
from tests.support.running import ROOT


def sample(second, packets, interrupts, polled=0, cpus=((0, 0),), shared_irq=False, other=0):
    """One NIC's counters by queue, and each CPU's idle and softirq ticks."""
    host = SyntheticHost()
    irqs = host.nic("eth0", queues=len(packets))
    for napi in host.netlink["napi"] if shared_irq else ():
        napi["irq"] = irqs[0]
    for irq, count in zip([irqs[0] - 1, *irqs], [other, *interrupts], strict=True):
        host.files[f"/sys/kernel/irq/{irq}/per_cpu_count"] = f"{count},0\n"
    host.netlink["qstats"] = [
        {"ifindex": 2, "queue-type": "rx", "queue-id": queue, "rx-packets": count}
        for queue, count in enumerate(packets)
    ]
    host.files["/proc/net/dev"] = f"  eth0:1234 {sum(packets)} 0 0\n"
    host.files["/proc/net/netstat"] = f"TcpExt: A BusyPollRxPackets\nTcpExt: 5 {polled}\n"
    host.files["/proc/stat"] = "".join(
        f"cpu{cpu} 1 1 1 {idle} 0 0 {softirq} 0\n" for cpu, (idle, softirq) in enumerate(cpus)
    )
    keys = ("files", "symlinks", "netlink")
    survey = Survey(RecordedHost({"version": 1} | {key: getattr(host, key) for key in keys}))
    return Sampler(survey, survey.receiving().devices).take()._replace(time_ns=second * SECOND)


def test_rates_follow_from_two_samples():
    activity = between(
        sample(10, [100, 0], [7, 3], polled=5, cpus=[(0, 0), (0, 0)]),
        sample(12, [500, 600], [57, 3], polled=605, cpus=[(50, 20), (200, 0)]),
    )
    [device] = activity.devices
    assert [queue[1:4] for queue in device.queues] == [(400, 50, 8), (600, 0, None)]
    assert (activity.per_second(device.packets), device.packets_per_interrupt) == (500, 20)
    assert activity.busy_polled_share == 0.6
    assert activity.cpus == {0: (0.75, 0.1), 1: (0, 0)}
    assert activity.busy_cpus == 0.75
    rows = [line.text.split() for line in report_lines(TopReport(0, activity, ()))]
    assert rows[3][1:] == [
        "rx0",
        "base",
        "102",
        "200",
        "25",
        "-",
        "8.0",
        "0",
        "75%",
        "10%",
        *"----",
    ]
    assert rows[4][4:8] == ["300", "0", "-", "no-IRQ"]


def test_each_queue_has_the_waits_of_its_napi_and_the_device_those_of_all():
    polls = {
        8193: Polls(
            300, 270, empty_polls=8, timer_polls=140_000, waited_ns=3 * 10**6, longest_ns=52_345
        ),
        8194: Polls(100, 10, waited_ns=10**6, longest_ns=20_000, ongoing_ns=1_514_000_000),
    }
    samples = sample(0, [0, 0], [0, 0]), sample(2, [300, 100], [0, 0])
    report = TopReport(0, between(*samples, polls), ())
    heading, whole, first, second = (line.text.split() for line in report_lines(report)[1:5])
    cells = [dict(zip(heading, row, strict=True)) for row in (whole, first, second)]
    assert [
        [row[key] for key in ("TIMER/S", "POLLED", "AVG-WAIT", "MAX-WAIT")] for row in cells
    ] == [
        ["70.0k", "70%", "10us", "1.51s"],
        ["70.0k", "90%", "10us", "52.3us"],
        ["0", "10%", "10us", "1.51s"],
    ]
    [device] = report_document(report)["devices"]
    keys = ("mean_wait_ns", "longest_wait_ns", "busy_polled_share", "empty_polls_per_second")
    assert [device["queues"][0][key] for key in keys] == [10_000, 52_345, 0.9, 4]
    assert [device[key] for key in keys] == [10_000, 1_514_000_000, 0.7, 4]
    del polls[8194]
    [partly] = report_document(TopReport(0, between(*samples, polls), ()))["devices"]
    assert {part[key] for part in (partly, partly["queues"][1]) for key in keys} == {None}


def test_the_gauge_of_rx_interrupts_leaves_out_other_vectors():
    activity = between(sample(0, [0], [0]), sample(1, [90], [3], other=500))
    assert activity.devices[0][1:4] == (90, 503, 500)
    _, screen = view_of(TopReport(0, activity, ()), (80, 24))
    assert screen.lines[3].split()[:3] == ["RX", "IRQs/s", "3.0"]


def test_a_counter_that_went_back_is_unknown_and_the_others_are_not():
    activity = between(sample(0, [900, 5], [1, 50]), sample(1, [3, 10], [2, 0]))
    [device] = activity.devices
    assert [queue[1:4] for queue in device.queues] == [(None, 1, None), (5, None, None)]
    assert (device.packets, device.interrupts, activity.busy_polled_share) == (None, None, None)


def test_a_new_queue_and_a_new_cpu_are_unknown():
    activity = between(sample(0, [0], [0]), sample(1, [4, 4], [2, 2], cpus=[(0, 0), (9, 9)]))
    assert [queue[1:3] for queue in activity.devices[0].queues] == [(4, 2), (None, None)]
    assert (list(activity.cpus), activity.use_of([1])) == ([0], None)


def test_queues_that_share_an_irq_share_its_packets():
    before = sample(0, [0, 0], [0, 0], shared_irq=True)
    [device] = between(before, sample(1, [30, 10], [10, 0], shared_irq=True)).devices
    assert device.interrupts == 10
    assert [queue.packets_per_interrupt for queue in device.queues] == [4, 4]


def test_the_share_never_exceeds_the_whole():
    assert between(sample(0, [0], [0]), sample(1, [60], [0], polled=64)).busy_polled_share == 1


@pytest.mark.parametrize(
    ("value", "text"),
    [
        *[(None, "-"), (0, "0"), (0.01, "<0.1"), (1.25, "1.2"), (9.96, "10"), (999.4, "999")],
        *[(999.6, "1.0k"), (24_140, "24.1k"), (99_960, "100k"), (14_880_000, "14.9M")],
    ],
)
def test_a_rate_is_short(value, text):
    assert rate(value) == text


def test_columns_line_up_under_wide_characters():
    assert padded([["网卡", "7"], ["lo", "100"]], {1}) == [["网卡", "  7"], ["lo  ", "100"]]


def test_a_sparkline_tells_unknown_from_zero_from_little():
    assert sparkline([None, 0, 0.001, 50, 100], 100, BLOCKS) == " ·▁▄█"


def test_history_is_bounded():
    history = History()
    history.add({"gone": 1})
    for value in range(HISTORY + 5):
        history.add({"kept": value})
    assert history.last("gone", 9) == []
    assert history.last("kept", 10**6) == list(range(5, HISTORY + 5))


class Screen:
    """Stands in for the terminal, and keeps the last frame."""

    def __init__(self, size):
        self.size, self.lines, self.keys = size, [], []

    def can_show(self, text):
        return True

    def draw(self, lines):
        self.lines = [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]
        return True

    def wait(self, seconds):
        return self.keys

    def queues(self):
        return [int(n) for n in re.findall(r" rx(\d+) ", "\n".join(self.lines))]


@pytest.fixture(scope="module")
def wide_nic():
    """128 queues, the later the busier."""
    after = sample(1, [queue * 1000 for queue in range(128)], range(128))
    return TopReport(0, between(sample(0, [0] * 128, [0] * 128), after), ())


def view_of(report, size):
    screen = Screen(size)
    view = LiveView(screen, report, SECOND)
    for _ in range(3):
        view.add(report)
    return view, screen


@pytest.mark.parametrize("size", [(1, 1), (30, 3), (79, 12), (80, 24), (200, 50), (999, 200)])
def test_a_frame_fills_the_screen_and_no_more(wide_nic, size):
    _, screen = view_of(wide_nic, size)
    assert len(screen.lines) == size[1]
    assert max(map(len, screen.lines)) <= size[0]


def test_all_of_128_queues_can_be_reached_in_80_by_24(wide_nic):
    view, screen = view_of(wide_nic, (80, 24))

    def press(*keys):
        screen.keys = keys
        assert view.wait_until(0)
        return screen.queues()

    seen = {queue for keys in [[]] + [["page-down"]] * 9 for queue in press(*keys)}
    assert seen == set(range(128))
    assert screen.lines[-1].endswith("rows 116-130 of 130")
    assert press("home", "up", "down", "down")[0] == 1
    assert press("s")[:2] == [127, 126]


def test_queues_share_one_scale(wide_nic):
    _, screen = view_of(wide_nic, (80, 140))
    charts = {line.split()[1]: line.split()[-1] for line in screen.lines if " rx" in line}
    assert [charts[queue] for queue in ("rx0", "rx1", "rx127")] == ["···", "▁▁▁", "███"]


def test_every_metric_is_documented():
    documented = re.findall(
        rf"^\| `{PREFIX}(\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    assert sorted(documented) == sorted(METRICS)
    manual = (ROOT / "man/napictl.8").read_text()
    assert re.findall(rf"^\.It Li {PREFIX}(\w+)", manual, re.M) == list(METRICS)
