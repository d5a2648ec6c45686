"""The kernel takes almost any bytes for a name. They stay a name in commands and in TOML."""

import os
import re
import shlex
import subprocess
import tomllib
from types import SimpleNamespace

import pytest

from napictl.discover.survey import Survey
from napictl.host.live import LiveHost
from napictl.tune.profile import choice_text
from napictl.tune.results import Candidate
from tests.support.findings import findings
from tests.support.namespaces import add_veth, sh
from tests.support.rawnetlink import BASE, SUSPEND20, timings
from tests.support.running import COMMAND, ROOT, napictl

NOT_UTF8 = os.fsdecode(b"v\xff")
NAMES = ["-rf", "up", "a;b$(c)'\"\\", "#*[a]?", "\x1b[2J\x1f", NOT_UTF8]


def rename(old, new):
    subprocess.run(["ip", "link", "set", "dev", old, "name", new], check=True)


def paste(command):
    script = f'napictl() {{ {shlex.join(COMMAND)} "$@"; }}; {command}'
    subprocess.run(["sh", "-ec", script], cwd=ROOT, check=True)


def cited(hint):
    return re.search("run '(.*)' first", hint)[1]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_hints_and_fixes_can_be_pasted(name):
    sh("ip link add v0 type veth peer name v1")
    sh("ip link set v1 up")
    rename("v0", name)
    for _ in ("is down", "has GRO off"):
        paste(cited(napictl("set", "--preset", "defer20", "--", name, expect=1).err))
    napictl("set", "--irq-suspend-timeout", "20ms", "--", name)
    fix = findings()["suspend-without-deferral"]["fix"]
    assert f"  fix: {fix}\n" in napictl("doctor", expect=3).out
    paste(fix)
    rename(name, "v0")
    assert all(defer and flush for defer, flush, _ in timings("v0"))


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_an_export_applies_to_that_device_alone(v0, write_profile, name):
    add_veth("v2", "v3")
    napictl("set", v0, "--preset", "suspend20")
    rename(v0, name)
    write_profile(napictl("export", "--", name).out)
    napictl("set", "--preset", "base", "--", name)
    napictl("apply", "--clear-overrides")
    rename(name, v0)
    assert (set(timings(v0)), set(timings("v2"))) == ({SUSPEND20}, {BASE})


def test_devices_that_no_match_tells_apart_are_left_out(v0):
    add_veth("v2", "v3")
    add_veth("v4", "v5")
    rename(v0, NOT_UTF8)
    rename("v2", os.fsdecode(b"v\xfe"))
    with LiveHost() as host:
        survey = Survey(host)
        setup = SimpleNamespace(devices=survey.receiving().devices, queues=None, app=None)
        tuned = choice_text(survey, setup, Candidate("base", "base", {}), "cpu")
    for text in (napictl("export").out, tuned):
        assert [section["match"] for section in tomllib.loads(text)["device"]] == [{"name": "v4"}]
        assert text.count("# Left out: no match means v") == 2
