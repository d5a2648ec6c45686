"""The commands that napictl prints, and the keys and slots that it stores."""

import ast
import re

import click
import pytest

from napictl.cli.root import SUMMARIES, root
from napictl.core import commands
from napictl.core.keys import LinkKey, PortKey, ProcessKey, Slot, UnitKey, VfioKey, parse_key
from tests.support.daemons import section
from tests.support.findings import findings
from tests.support.running import ROOT, napictl

SOURCES = {path: ast.parse(path.read_text()) for path in (ROOT / "napictl").rglob("*.py")}


def verbs_with_netns():
    context = click.Context(root)
    verbs = {verb: root.get_command(context, verb) for verb in SUMMARIES}
    verbs |= {f"app {verb}": command for verb, command in verbs["app"].commands.items()}
    return {v for v, command in verbs.items() if any("--netns" in p.opts for p in command.params)}


def test_no_message_spells_out_a_command_that_would_lose_the_namespace():
    cited = re.compile(rf"'(napictl ({'|'.join(verbs_with_netns())})\b|ip (?!netns))")
    # These speak of a snapshot, of the presets or of the command line, never of a namespace.
    exempt = {"recorded.py", "presets.py", "sources.py"}
    texts = [
        (path.name, node.value)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert [pair for pair in texts if cited.search(pair[1]) and pair[0] not in exempt] == []


def test_every_verb_that_is_given_the_namespace_takes_it():
    calls = (n for tree in SOURCES.values() for n in ast.walk(tree) if isinstance(n, ast.Call))
    verbs = {call.args[0].value for call in calls if getattr(call.func, "id", "") == "napictl"}
    assert {"set", "snapshot"} <= verbs <= verbs_with_netns()


@pytest.mark.parametrize(
    ("netns", "ours", "tool"),
    [
        ("a b", r"--netns a\ b", r"ip netns exec a\ b ip"),
        ("12", "--netns 12", "nsenter --net=/proc/12/ns/net ip"),
        ("/run/x", "--netns /run/x", "nsenter --net=/run/x ip"),
    ],
)
def test_hints_name_the_namespace(host, netns, ours, tool):
    host.set_link("eth0", False)
    hint = napictl("set", "eth0", "--preset", "defer20", "--netns", netns, expect=1).err
    assert f"run '{tool} link set eth0 up' first" in hint
    host.nics["eth1"].irqs, irqs = [0] * 3, host.nics["eth1"].irqs
    for irq in irqs:
        host._files[f"/sys/kernel/irq/{irq}/actions"] = "unheard-of\n"
    hint = napictl("pin", "eth1", "--cpus", "0", "--netns", netns, expect=1).err
    assert f"'napictl snapshot {ours}'" in hint
    assert "--netns" not in napictl("pin", "eth1", "--cpus", "0", expect=1).err


def test_a_name_that_looks_like_an_option_goes_last_and_stays_one_word():
    token = commands.NETNS.set(commands.NetnsOption("blue"))
    text = str(commands.napictl("set", "-it's", gro="on", all=True, wide=False))
    commands.NETNS.reset(token)
    assert text == r"napictl set --gro on --all --netns blue -- -it\'s"


@pytest.mark.parametrize(("line", "resets"), [('lro = "on"', True), ('gro = "off"', False)])
def test_doctor_says_whether_mending_drift_resets_the_nic(write_profile, line, resets):
    write_profile(section("eth0", line))
    assert ("resets the NIC" in findings("eth0")["drift"]["message"]) == resets


@pytest.mark.parametrize(
    ("key", "text"),
    [
        (
            PortKey("/sys/devices/pci0000:00/0000:00:03.0", 1),
            "port:/sys/devices/pci0000:00/0000:00:03.0:1",
        ),
        (LinkKey("4026531840.1", 7), "link:4026531840.1:7"),
        (VfioKey("0000:41:00.0"), "vfio:0000:41:00.0"),
        (UnitKey("a:b@*.service"), "unit:a:b@*.service"),
        (ProcessKey(12, 345), "pid:12:345"),
        (ProcessKey(12, 345, with_children=True), "pid:12:345:children"),
    ],
)
def test_a_key_is_stored_as_releases_stored_it(key, text):
    assert (str(key), parse_key(text), type(parse_key(text))) == (text, key, type(key))


@pytest.mark.parametrize(
    ("slot", "text"),
    [
        (Slot("*"), "*"),
        (Slot.queue("tx", 3), "tx-3"),
        (Slot.nth_napi(2), "napi-2"),
        (Slot.napi(8193), "id-8193"),
        (Slot.vector("ice-0000:01:00.0:misc-007", 1), "vector-ice-0000:01:00.0:misc-007-1"),
        (Slot.vector("", 0), "vector--0"),
        (Slot.epoll(1, 2, 3), "epoll-1-2-3"),
        (Slot.thread(9), "thread-9"),
        (Slot.listener(80, 5), "listener-80-5"),
    ],
)
def test_a_slot_is_stored_as_releases_stored_it(slot, text):
    assert (str(slot), Slot.parse(text)) == (text, slot)
