"""Whole experiments. tests/live/test_tune_endings.py has those that are cut short."""

import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import contextmanager, suppress

import pytest

from napictl.state.journal import Journal
from tests.support.faults import count_writes
from tests.support.namespaces import mount, sh
from tests.support.rawnetlink import BASE, SUSPEND20, napi_set, napis, timings
from tests.support.running import HOSTS, ROOT, eventually, napictl, spawn

DEFER20 = (100, 20_000, 0)
TWO = ("--presets", "base,defer20", "--warm-ups", "0")
SERVER = "10.9.0.1"
AS_CLIENT = ("ip", "netns", "exec", "client")
WEB_SERVER = f"""
from http.server import *
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
ThreadingHTTPServer(("{SERVER}", 80), Handler).serve_forever()
"""


def python(code):
    return sys.executable, "-c", f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"


# A load whose throughput follows what the kernel really holds: it doubles with deferral.
LIKES_DEFERRAL = python(
    "from tests.support.rawnetlink import timings\n"
    "print('{\"requests_per_second\": %d}' % (100 + timings('v0')[0][0]))"
)
INDIFFERENT = ("echo", '{"requests_per_second": 100, "p99_latency_ns": 5000}')


@pytest.fixture
def wired(v0):
    """v0 with an address, and its peer in the namespace "client"."""
    sh("ip netns add client")
    sh("ethtool -K v1 tso off")  # or the traffic bypasses v0's NAPIs
    sh("ip link set v1 netns client")
    sh(f"ip address add {SERVER}/24 dev v0")
    sh("ip link set lo up")
    sh("ip -n client address add 10.9.0.2/24 dev v1")
    sh("ip -n client link set v1 up")


@contextmanager
def serving(port, *argv):
    def answers():
        with socket.socket() as probe:
            return probe.connect_ex((SERVER, port)) == 0

    with subprocess.Popen(argv, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(answers)
            yield server.pid
        finally:
            server.kill()


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")


@pytest.fixture
def memcached(wired):
    need("memcached")
    with serving(11211, "memcached", "-u", "nobody", "-t", "1", "-l", SERVER) as pid:
        yield pid


@pytest.mark.exclusive
def test_memcaslap_against_memcached(memcached):
    need("memcaslap")
    load = ("memcaslap", "-s", f"{SERVER}:11211", "-T1", "-c32", "-t1s", "-S1s", "-w1k")
    options = ("--presets", "base,suspend20", "--rounds", 1, "--warm-ups", 0, "--scale", 10)
    report = napictl("tune", "v0", "--pid", memcached, *options, "--json", "--", *AS_CLIENT, *load)
    base, suspend = (preset["runs"][0] for preset in report.json["presets"])
    for run in (base, suspend):
        assert (run["format"], run["held"]) == ("memcaslap", True)
        assert min(run["requests_per_second"], run["packets_per_second"], run["cpus_busy"]) > 0
    assert base["busy_polled_share"] == 0 < suspend["busy_polled_share"]
    assert "interrupts_per_packet" in report.json["missing"]  # veth has no IRQs
    assert timings("v0") == [BASE] * 4
    epolls = napictl("app", "show", "--pid", memcached, "--json").json["epolls"]
    assert {(e["prefer_busy_poll"], e["busy_poll_budget"]) for e in epolls} == {("off", 0)}


@pytest.mark.exclusive
def test_wrk_against_a_web_server(wired):
    need("wrk")
    load = ("wrk", "-t1", "-c2", "-d1s", "--latency", f"http://{SERVER}/")
    with serving(80, sys.executable, "-c", WEB_SERVER):
        report = napictl("tune", "v0", *TWO, "--rounds", 1, "--", *AS_CLIENT, *load)
    assert re.match(r"PRESET +REQUESTS/S +MEAN +P50 +P99\nbase .*\ndefer20 ", report.out)
    assert "one round cannot tell" in report.out


def test_each_run_sees_its_preset_and_nothing_is_left(v0, tmp_path):
    napictl("set", v0, "--defer-hard-irqs", 7)
    napi_set(napis(v0)[2]["id"], gro_flush_timeout=123)
    before, status = timings(v0), napictl("status", "--json").json
    log = tmp_path / "seen"
    load = python(
        "from tests.support.rawnetlink import timings\n"
        f"print(*set(timings('v0')), file=open({str(log)!r}, 'a'))"
    )
    napictl("tune", v0, "--presets", "suspend20,base", "--rounds", 2, "--", *load)
    expected = [SUSPEND20, SUSPEND20, BASE, BASE, SUSPEND20]
    assert log.read_text().splitlines() == [str(values) for values in expected]
    assert (timings(v0), napictl("status", "--json").json) == (before, status)


def test_the_recommendation_becomes_a_profile_that_applies(v0, tmp_path):
    path = tmp_path / "tuned.toml"
    options = ("--rounds", 2, "--goal", "throughput", "--scale", 3, "--output", path)
    report = napictl("tune", v0, *TWO, *options, "--", *LIKES_DEFERRAL)
    assert report.out.endswith("Recommended: defer20, by throughput.\n")
    assert "hardly a packet arrived" in report.err
    assert timings(v0) == [BASE] * 4
    napictl("apply", path)
    assert timings(v0) == [(100, 60_000, 0)] * 4


def test_a_pid_becomes_a_comment_in_the_profile(memcached, tmp_path):
    path = tmp_path / "tuned.toml"
    path.write_text("# Chosen by napictl tune --goal cpu.\n")
    options = ("--rounds", 2, "--goal", "throughput", "--pid", memcached, "--output", path)
    report = napictl("tune", "v0", *TWO, *options, "--json", "--", *LIKES_DEFERRAL)
    assert (report.json["recommended"], report.json["output"]) == ("defer20", str(path))
    assert "fill in the program's unit" in report.err
    section = {"match": {"name": "v0"}, "preset": "defer20"}
    assert tomllib.loads(path.read_text()) == {"device": [section]}
    assert '# [[app]]\n# unit = "NAME.service"\n# preset = "defer20"\n' in path.read_text()


def test_a_full_disk_keeps_the_old_profile_and_tells_the_choice(v0, tmp_path):
    mount("tmpfs", str(tmp_path), "size=4k")
    path = tmp_path / "tuned.toml"
    path.write_text("# Chosen by napictl tune, earlier\n")
    options = ("--rounds", 2, "--goal", "throughput", "--output", path)
    report = napictl("tune", v0, *TWO, *options, "--", *LIKES_DEFERRAL, expect=1)
    assert "the recommendation was defer20" in report.err
    assert (os.listdir(tmp_path), path.read_text()[-8:]) == (["tuned.toml"], "earlier\n")


def test_identical_candidates_yield_no_winner_and_no_profile(v0, tmp_path):
    path = tmp_path / "tuned.toml"
    options = (
        "--presets",
        "base,defer20,base",
        "--rounds",
        2,
        "--warm-ups",
        0,
        "--goal",
        "latency",
    )
    report = napictl("tune", v0, *options, "--output", path, "--", *INDIFFERENT)
    conclusion = (
        "by p99 latency, the differences between base, defer20 and base#2 are within the noise"
    )
    assert f"No recommendation: {conclusion}" in report.out.replace("\n", " ")
    assert re.search(r"^base#2 +100 \+-0% +5us \+-0%$", report.out, re.M)
    assert "was not written" in report.err
    assert not path.exists()


def test_unknown_output_leaves_our_own_measurements(v0):
    report = napictl("tune", v0, *TWO, "--rounds", 1, "--json", "--", "echo", "hello")
    assert "throughput and latency are missing" in report.err
    assert (report.json["verdict"], report.json["recommended"]) == ("no-data", None)
    assert {"requests_per_second", "p99_latency_ns"} <= set(report.json["missing"])
    assert report.json["presets"][0]["summary"]["cpus_busy"]["median"] >= 0


def test_every_json_key_and_option_is_documented(v0):
    def keys(value):
        children = value.values() if isinstance(value, dict) else value
        inner = (keys(child) for child in children if isinstance(child, dict | list))
        return set(value if isinstance(value, dict) else ()).union(*inner)

    report = napictl("tune", v0, *TWO, "--rounds", 1, "--json", "--", *INDIFFERENT).json
    options = re.findall(r"--[a-z-]{2,}", napictl("tune", "--help").out)
    page = (ROOT / "docs/tune.md").read_text()
    assert [word for word in {*keys(report), *options} - {"--help"} if f"`{word}" not in page] == []


def test_no_shell_reads_the_command(v0, tmp_path):
    name = tmp_path / "a b; $HOME *"
    napictl("tune", v0, *TWO, "--rounds", 1, "--", "touch", "--", name)
    assert list(tmp_path.iterdir()) == [name]


def test_a_flood_of_output_is_read_to_its_end(v0):
    flood = "yes | head -c 5000000 | tee /dev/stderr; echo '{\"requests_per_second\": 3}'"
    report = napictl("tune", v0, *TWO, "--rounds", 1, "--json", "--", "sh", "-c", flood).json
    assert report["presets"][1]["runs"][0]["requests_per_second"] == 3


def test_settings_that_do_not_hold_are_pointed_out(v0):
    meddle = ("sh", "-c", "echo 0 > /sys/class/net/v0/gro_flush_timeout")
    report = napictl("tune", v0, *TWO, "--rounds", 1, "--", *meddle)
    assert "defer20 was not in force everywhere" in report.err
    assert "base was not" not in report.err


def test_values_that_are_overrides_already_stay_so(v0):
    napictl("set", v0, "--preset", "defer20")
    before = Journal().state()
    napictl("tune", v0, *TWO, "--rounds", 1, "--", "true")
    assert (timings(v0), Journal().numbers()) == ([DEFER20] * 4, [1])
    assert before == Journal().state()


def test_a_terminal_gets_a_progress_bar(v0):
    ours, theirs = pty.openpty()
    arguments = ("tune", v0, *TWO, "--rounds", 1, "--json", "--", "true")
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "PYTHONIOENCODING": "utf-8"}
    process = spawn(*arguments, stderr=theirs, env=environment)
    os.close(theirs)
    drawn = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            drawn += chunk
    assert re.search(r"━{12} {13}run 2 of 2: defer20, round 1; \w+ left", drawn.decode())
    assert b"\x1b[?25h" in drawn.partition(b"run 2")[0]  # the cursor shows during a run
    assert json.loads(process.communicate()[0])["rounds"] == 1


def test_losing_the_terminal_of_the_progress_bar_changes_nothing(v0):
    ours, theirs = pty.openpty()
    load = ("sh", "-c", "until [ -e /run/go ]; do sleep 0.05; done")
    arguments = ("tune", v0, *TWO, "--rounds", 1, "--json", "--", *load)
    process = spawn(*arguments, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    os.read(ours, 1)
    os.close(ours)
    open("/run/go", "w").close()
    assert json.loads(process.communicate()[0])["rounds"] == 1
    assert (process.returncode, timings(v0)) == (0, [BASE] * 4)


def tried(*arguments):
    report = napictl("tune", *arguments, "--dry-run", "--json", "--", "false").json
    return [preset["name"] for preset in report["presets"]]


def test_fullbusy_is_tried_only_when_named(memcached, monkeypatch):
    writes = count_writes(monkeypatch)
    assert tried("v0") == ["base", "defer20", "defer200"]
    assert tried("v0", "--pid", memcached)[3:] == ["suspend20", "suspend200", "napibusy"]
    assert tried("v0", "--pid", memcached, "--presets", "base, fullbusy") == ["base", "fullbusy"]
    assert writes == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("v0", 2, "it follows --"),
        ("v0 true", 2, "it follows --"),
        ("v0 --", 2, "it follows --"),
        ("-- true", 2, "Missing argument"),
        ("v0 -- no-such-program", 2, "cannot find the load command"),
        ("v0 --presets base,suspnd20 -- true", 2, "did you mean suspend20"),
        ("v0 --rounds 0 -- true", 2, "give 1 to 100"),
        ("v0 --goal latncy -- true", 2, "did you mean latency"),
        ("v0 --timeout 0 -- true", 2, "no time to run"),
        ("v0 --presets defer18446744073709551 --scale 2 -- true", 2, "more than the kernel takes"),
        ("v0 --output /no/such/folder/x.toml -- true", 2, "cannot create a file"),
        ("v0 --output /run -- true", 2, "not a profile that tune wrote"),
        ("v0 --output /run/mine.toml -- true", 2, "not a profile that tune wrote"),
        (f"v0 --from {HOSTS}/mlx5-two-nodes.json -- true", 2, "cannot be changed"),
        ("v9 -- true", 1, "no interface 'v9'"),
        ("v1 -- true", 1, "has no NAPIs"),
        ("v0 --queues 9 -- true", 1, "no RX queue 9"),
    ],
)
def test_bad_input_writes_nothing(v0, monkeypatch, arguments, code, message):
    with open("/run/mine.toml", "w") as file:
        file.write("[[device]]\n")
    writes = count_writes(monkeypatch)
    assert message in napictl("tune", *arguments.split(), expect=code).err
    assert (writes, Journal().numbers()) == ([], [])
