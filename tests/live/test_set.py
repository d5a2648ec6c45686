import os
import subprocess
from pathlib import Path

import pytest

from tests.support import rawnetlink
from tests.support.faults import count_writes
from tests.support.namespaces import add_veth, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import COMMAND, napictl


def test_a_preset_reaches_every_napi(v0):
    result = napictl("set", v0, "--preset", "suspend20")
    assert timings(v0) == [SUSPEND20] * 4
    assert result.err == ""
    rows = [line.split() for line in result.out.splitlines()[1:]]
    assert [row[3:] for row in rows] == [
        ["defer-hard-irqs", "0", "100"],
        ["gro-flush-timeout", "0", "20us"],
        ["irq-suspend-timeout", "0", "20ms"],
    ]


def test_an_explicit_value_beats_the_preset_and_the_unnamed_stay(v0):
    napictl("set", v0, "--gro-flush-timeout", "50us", "--preset", "SUSPEND20")
    napictl("set", v0, "--defer-hard-irqs", "7")
    assert timings(v0) == [(7, 50_000, 20_000_000)] * 4


def test_only_what_differs_is_written(v0, monkeypatch):
    first = rawnetlink.napis(v0)[0]["id"]
    rawnetlink.napi_set(first, defer_hard_irqs=5)
    writes = count_writes(monkeypatch)
    changes = napictl("set", v0, "--defer-hard-irqs", "5", "--json").json["changes"]
    assert len(writes) == 3
    assert changes[0] == {
        "device": v0,
        "napi": first + 1,
        "setting": "defer-hard-irqs",
        "old": 0,
        "new": 5,
    }
    assert napictl("set", v0, "--defer-hard-irqs", "5", "--json").json["changes"] == []
    assert len(writes) == 3


def test_a_dry_run_writes_nothing(v0):
    result = napictl("set", v0, "--preset", "suspend20", "--dry-run", "--json")
    assert len(result.json["changes"]) == 12
    assert timings(v0) == [BASE] * 4
    assert not os.path.exists("/run/napictl")


def test_napi_narrows(v0):
    ids = [napi["id"] for napi in rawnetlink.napis(v0)]
    napictl("set", v0, "--napi", f"{ids[1]}, {ids[3]}", "--preset", "suspend20")
    assert timings(v0) == [BASE, SUSPEND20, BASE, SUSPEND20]


def test_threads_start_and_stop(v0):
    napictl("set", v0, "--threaded", "on")
    assert all("pid" in napi for napi in rawnetlink.napis(v0))
    assert {n["threaded"] for n in napictl("show", v0, "--json").json["devices"][0]["napis"]} == {
        "on"
    }
    napictl("undo")
    assert {n["threaded"] for n in napictl("show", v0, "--json").json["devices"][0]["napis"]} == {
        "off"
    }


@pytest.mark.parametrize("nanoseconds", [5_000_000_000, 2**32 - 1, 2**32, 2**63 + 1])
def test_long_timeouts_go_there_and_back(v0, nanoseconds):
    napictl("set", v0, "--irq-suspend-timeout", nanoseconds)
    assert timings(v0) == [(0, 0, nanoseconds)] * 4
    [device] = napictl("--json").json["devices"]
    assert {napi["irq_suspend_timeout_ns"] for napi in device["napis"]} == {nanoseconds}
    napictl("set", v0, "--irq-suspend-timeout", "0")
    assert timings(v0) == [BASE] * 4


def test_4096_napis():
    add_veth(queues=4096)
    ids = [napi["id"] for napi in rawnetlink.napis("v0")]
    assert len(ids) == 4096
    napictl("set", "v0", "--preset", "suspend20")
    assert timings("v0") == [SUSPEND20] * 4096
    assert [napi["id"] for napi in napictl("--json").json["devices"][0]["napis"]] == ids
    assert len(napictl("show").out.splitlines()) < 10


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["nope"], 1, "no interface 'nope'"),
        (["v1"], 1, "GRO is off"),
        (["--queues", "0"], 1, "--napi"),
        (["--queues", "9"], 1, "RX queue"),
        (["--napi", "1"], 1, "no NAPI 1"),
        (["--napi", "0-4000000000"], 2, "more than"),
        (["--queues", "0-4000000000"], 2, "beyond"),
        (["--queues", "0", "--napi", "1"], 2, "exclude"),
        (["--gro-flush-timeout", "20,000"], 2, "ambiguous"),
        (["--defer-hard-irqs", "2147483648"], 2, "2147483647"),
        (["--threaded", "maybe"], 2, "off|on|busy-poll"),
        (["--netns", "nope"], 1, "no network namespace"),
        (["--bogus"], 2, "--bogus"),
    ],
)
def test_one_bad_argument_changes_nothing(v0, arguments, code, words):
    result = napictl("set", v0, "--preset", "suspend20", *arguments, expect=code)
    error, hint = result.err.splitlines()
    assert error.startswith("error: ") and hint.startswith("hint: ")
    assert words in result.err
    assert result.out == ""
    assert timings(v0) == [BASE] * 4


def test_a_failure_is_json_too(v0):
    document = napictl("set", "nope", "--preset", "base", "--json", expect=1).json
    assert document["changes"] == []
    assert set(document["error"]) == {"message", "hint"}


def test_a_down_device_is_refused(v0):
    sh("ip link set v0 down")
    assert "ip link set v0 up" in napictl("set", v0, "--threaded", "off", expect=1).err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--irq-suspend-timeout", "20ms"], "does nothing while"),
        (["--preset", "suspend20", "--irq-suspend-timeout", "20us"], "not above"),
        (["--preset", "fullbusy"], "ssh"),
        (["--gro-flush-timeout", "20"], "write 20us"),
    ],
)
def test_warnings(v0, arguments, words):
    [warning] = napictl("set", v0, *arguments).err.splitlines()
    assert warning.startswith("warning: ") and words in warning


def test_without_privilege_show_works_and_set_says_why_not(v0):
    napictl("set", v0, "--preset", "defer20", "--dry-run")  # loads all while we may read it
    napictl("set", "nope", "--preset", "base", "--dry-run", expect=1)
    os.seteuid(65534)
    try:
        shown = napictl("show", "--json")
        refused = napictl("set", v0, "--preset", "suspend20", expect=1)
    finally:
        os.seteuid(0)
    assert len(shown.json["devices"][0]["napis"]) == 4
    assert "as root" in refused.err
    assert timings(v0) == [BASE] * 4


def test_root_without_cap_net_admin(v0):
    command = ["setpriv", "--bounding-set=-net_admin", *COMMAND, "set", v0, "--preset", "defer20"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "CAP_NET_ADMIN" in done.stderr
    assert napictl("status", "--json").json["transactions"] == []


def test_an_alternative_name(v0):
    sh("ip link property add dev v0 altname a-name-far-longer-than-ifnamsiz")
    napictl("set", "a-name-far-longer-than-ifnamsiz", "--preset", "suspend20")
    assert timings(v0) == [SUSPEND20] * 4


def test_netns_reaches_its_own_device_and_sysfs(v0):
    sh("ip netns add other")
    sh("ip -n other link add v0 numrxqueues 2 numtxqueues 2 type veth peer name v1")
    sh("ip netns exec other ethtool -K v0 gro on")
    sh("ip -n other link set v0 up")
    Path("/sys/class/net/v0/napi_defer_hard_irqs").write_text("9")

    def inside():
        return napictl("show", "v0", "--netns", "other", "--json").json["devices"][0]

    napictl("set", "v0", "--netns", "other", "--preset", "suspend20")
    assert [napi["defer_hard_irqs"] for napi in inside()["napis"]] == [100, 100]
    assert inside()["device_wide"]["defer_hard_irqs"] == 0
    assert timings(v0) == [(9, 0, 0)] * 4
    napictl("undo")
    assert [napi["defer_hard_irqs"] for napi in inside()["napis"]] == [0, 0]


def test_a_stack_acts_on_its_ports_and_names_them(v0):
    add_veth("w0", "w1", queues=2)
    sh("ip link add br0 type bridge")
    for port in ("v0", "w1"):
        sh(f"ip link set {port} master br0")
    sh("ip link add link br0 name top type macvlan")
    result = napictl("set", "top", "--preset", "suspend20")
    assert "top -> br0 -> v0" in result.out
    assert "left out: w1" in result.err
    assert (timings(v0), timings("w0")) == ([SUSPEND20] * 4, [BASE] * 2)
