"""Each command's JSON keys are `.Li` words of its own part of napictl(8)'s JSON section."""

import re
import subprocess
import sys

import pytest

from tests.support import steered
from tests.support.programs import IN_CLIENT, add_client_link, started
from tests.support.programs import SERVER as ADDRESS
from tests.support.running import HOSTS, ROOT, eventually, napictl

SERVER = "import select, sys; poller = select.epoll(); print(flush=True); sys.stdin.read()"
# Each has one item, which serves every part that names it.
SHARED = {"changes", "overrides", "pending_revert", "stacks"}


def keys(value):
    if isinstance(value, list):
        return set().union(*map(keys, value))
    if not isinstance(value, dict):
        return set()
    return set(value) | keys([item for key, item in value.items() if key != "labels"])


def literals(source):
    lines = re.findall(r"^\.(?:It )?Li (.*)", source, re.M)
    return set(re.findall(r"[\w-]+", " ".join(lines)))


def documented(part):
    """The keys of a subsection, or of a command's item, and those that every document has."""
    page = (ROOT / "man/napictl.8").read_text()
    section = re.search(r"^\.Sh JSON\n(.*?)^\.Sh ", page, re.M | re.S)[1]
    parts = re.split(r"^\.(?:Ss|It Cm) ", section, flags=re.M)
    [own] = [text for text in parts if re.match(rf"{part}[,\n]", text)]
    found = literals(parts[0]) | literals(own)
    for key in SHARED & found:
        found |= literals(re.search(rf"^\.It Li {key}\n(.*?)^\.(It|El)", section, re.M | re.S)[1])
    return found


@pytest.mark.exclusive
def test_every_json_key_of_enable_is_in_the_man_page():
    add_client_link(queues=2)
    with steered.nginx(2) as server, started(*IN_CLIENT, *steered.asking("http", ADDRESS, 4)):
        eventually(steered.connections)
        document = napictl("enable", *server.named, "--json").json
        assert keys(document) - documented("enable") - documented("Changes") == set()
        assert keys(napictl("app", "show", *server.named, "--json").json) <= documented("app show")


def test_every_json_key_is_in_the_man_page(v0):
    recorded = ["--from", HOSTS / "mlx5-two-nodes.json"]
    tune = ["tune", v0, "--presets", "base,defer20", "--rounds", "1"]
    load = ["--", "echo", '{"requests_per_second": 5}']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        server.stdout.readline()
        commands = [
            ("Devices", ["show", *recorded]),
            ("Devices", ["show", "--all", v0]),
            ("Changes", ["pin", "eth0", "--cpus", "local", "-n", *recorded]),
            ("Changes", ["set", "absent", "--preset", "base"]),
            ("tune", [*tune, "--pid", server.pid, *load]),
            ("tune", [*tune, "--dry-run", *load]),
            ("Changes", ["app", "set", "--pid", server.pid, "--preset", "suspend20"]),
            ("app show", ["app", "show", "--pid", server.pid]),
            ("Changes", ["set", v0, "--irq-suspend-timeout", "1ms", "--revert-after", "600"]),
            *((verb, [verb]) for verb in ("status", "doctor", "metrics", "presets", "check")),
            *(("Changes", [verb]) for verb in ("confirm", "diff", "undo")),
            ("top", ["top", "--count", "1", "--interval", "0.1"]),
        ]
        errors, undocumented = 0, []
        for part, command in commands:
            at = command.index("--") if "--" in command else len(command)
            document = napictl(*command[:at], "--json", *command[at:], expect=None).json
            errors += "error" in document
            undocumented += [(command[0], key) for key in sorted(keys(document) - documented(part))]
    assert errors == 1
    assert not undocumented, str(undocumented)
