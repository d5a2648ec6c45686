import fcntl
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from napictl.state.daemon import LOCK_FILE, STATUS_FILE
from napictl.state.folder import FOLDER
from tests.support import rawnetlink
from tests.support.namespaces import add_veth, sh
from tests.support.prometheus import Scrape
from tests.support.running import eventually, napictl
from tests.support.traffic import Wire

PROFILE = '[[device]]\nmatch = { name = "v0" }\npreset = "defer20"\n'
ODD_NAMES = ('a"b\\c', "a\x1b", "a\\x1b", os.fsdecode(b"a\xff"), "é{=,}")


def scrape(*options):
    return Scrape(napictl("metrics", *options).out)


def add_odd_names():
    for number, name in enumerate(ODD_NAMES):
        add_veth(f"x{number}", f"y{number}", queues=1)
        subprocess.run(["ip", "link", "set", f"x{number}", "name", name], check=True)


@contextmanager
def daemon_that_backs_off():
    """The files of one, without the wait for it to give up."""
    FOLDER.mkdir(exist_ok=True)
    backoffs = [["v0", "defer-hard-irqs"], ["v0", "defer-hard-irqs"], ["v0", "threaded"]]
    state = {"pid": 1, "summary": "", "problems": ["x"], "backoffs": backoffs, "repairs": 7}
    (FOLDER / STATUS_FILE).write_text(json.dumps(state))
    with open(FOLDER / LOCK_FILE, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def test_settings_are_in_seconds_for_each_napi(v0):
    first, second = (napi["id"] for napi in rawnetlink.napis(v0)[:2])
    rawnetlink.napi_set(first, defer_hard_irqs=9, gro_flush_timeout=20_500, irq_suspend_timeout=1)
    metrics = scrape()
    assert metrics.value("defer_hard_irqs", device=v0, napi=first) == 9
    assert metrics.value("gro_flush_timeout_seconds", napi=first) == 20.5e-6
    assert metrics.value("irq_suspend_timeout_seconds", napi=first) == 1e-9
    assert metrics.value("defer_hard_irqs", napi=second) == 0


def test_counters_are_the_kernels_and_unknown_ones_are_left_out(v0):
    Wire("w0", "w1").send(33)
    eventually(lambda: scrape().value("device_packets_total", device="w0") == 33)
    metrics = scrape()
    assert metrics.value("busy_polled_packets_total") == 0
    assert metrics.values("queue_packets_total") == [33]  # v0 has four queues, and no qstats
    assert metrics.values("interrupts_total") == []


def test_drift_ends_with_apply_and_an_override_is_none(v0, write_profile):
    write_profile(PROFILE + '[[device]]\nmatch = { name = "absent0" }\npreset = "base"\n')
    metrics = scrape()
    assert metrics.value("drift_values") == 8
    assert metrics.value("drift", target=v0, setting="gro-flush-timeout") == 4
    assert metrics.value("unmatched_sections") == 1
    napictl("apply")
    napictl("set", v0, "--defer-hard-irqs", 5)
    metrics = scrape()
    assert (metrics.value("drift_values"), metrics.values("drift")) == (0, [])
    assert metrics.value("overrides", kind="override") == 1


def test_a_pending_revert_shows_until_it_is_confirmed(v0):
    napictl("set", v0, "--preset", "defer20", "--revert-after", "1h")
    try:
        metrics = scrape()
    finally:
        napictl("confirm")
    assert metrics.value("revert_pending") == 1
    assert 0 < metrics.value("revert_remaining_seconds") < 3600
    assert scrape().value("revert_pending") == 0


def test_the_daemons_back_off_shows_only_while_it_runs(v0):
    with daemon_that_backs_off():
        metrics = scrape()
    assert metrics.value("daemon_running") == 1
    assert metrics.value("daemon_repairs_total") == 7
    assert metrics.value("daemon_backoffs") == 2
    assert metrics.value("daemon_backoff", target=v0, setting="threaded") == 1
    assert (scrape().value("daemon_running"), scrape().values("daemon_backoff")) == (0, [])


def test_a_broken_profile_makes_drift_unknown_and_spoils_nothing_else(v0, write_profile):
    path = write_profile(PROFILE + "presett = 1\n")
    result = napictl("metrics")
    metrics = Scrape(result.out)
    assert (metrics.value("profiles_valid"), metrics.values("drift_values")) == (0, [])
    assert len(metrics.values("defer_hard_irqs")) == 4
    assert metrics.value("revert_pending") == 0
    assert path in result.err


def test_a_profile_that_this_host_cannot_meet_is_an_obstacle(v0, write_profile):
    write_profile(PROFILE + 'cpus = "0"\n')  # a veth has no IRQs
    result = napictl("metrics")
    assert Scrape(result.out).value("obstacles", state="blocked") == 1
    assert "warning: " in result.err


def test_a_damaged_journal_spoils_nothing_else(v0):
    napictl("set", v0, "--preset", "defer20")
    for path in FOLDER.glob("*.json"):
        path.write_text("{")
    metrics = scrape()
    assert (metrics.value("journal_readable"), metrics.values("overrides")) == (0, [])
    assert metrics.values("defer_hard_irqs") == [100] * 4


def test_odd_names_are_escaped_and_stay_apart():
    add_odd_names()
    out = napictl("metrics").out
    assert out.replace("\n", "").isprintable()
    assert len(Scrape(out).values("device_packets_total")) == len(ODD_NAMES)
    assert Scrape(out).value("device_info", device='a"b\\c') == 1


def test_two_namespaces_share_no_series(v0):
    sh("ip netns add blue")
    here, there = scrape(), scrape("--netns", "blue")
    assert there.value("busy_polled_packets_total", netns="blue") == 0
    assert not here.series.keys() & there.series.keys()
    assert there.values("device_info") == []


def test_json_has_the_same_series(v0):
    series = {
        (metric["name"].removeprefix("napictl_"), frozenset(sample["labels"].items()))
        for metric in napictl("metrics", "--json").json["metrics"]
        for sample in metric["samples"]
    }
    assert series == scrape().series.keys()


def test_promtool_accepts_it(v0, write_profile):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed; 'make test' fetches it")

    def check(text):
        command = ["promtool", "check", "metrics"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    add_odd_names()
    write_profile(PROFILE)
    napictl("set", v0, "--irq-suspend-timeout", 2**64 - 1, "--revert-after", "1h")
    try:
        with daemon_that_backs_off():
            out = napictl("metrics").out
    finally:
        napictl("confirm")
    done = check(out + 'napictl_x{device="a"b"} 1\n')
    assert done.returncode != 0
    done = check(out)
    assert (done.returncode, done.stderr) == (0, "")
