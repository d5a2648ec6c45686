import subprocess
import sys

from tests.support.manual import page_text, section, words
from tests.support.running import HOSTS, napictl

SERVER = "import select, sys; poller = select.epoll(); print(flush=True); sys.stdin.read()"


def keys(value):
    if isinstance(value, list):
        return set().union(*map(keys, value))
    if not isinstance(value, dict):
        return set()
    return set(value) | keys([item for key, item in value.items() if key != "labels"])


def test_every_json_key_is_in_the_man_page(v0):
    recorded = ["--from", HOSTS / "mlx5-two-nodes.json"]
    load = ["echo", '{"requests_per_second": 5}']
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
        server.stdout.readline()
        commands = [
            ["show", *recorded],
            ["pin", "eth0", "--cpus", "local", "-n", *recorded],
            ["presets"],
            ["check"],
            ["set", "absent", "--preset", "base"],
            ["tune", v0, "--presets", "base,defer20", "--rounds", "1", "--", *load],
            ["app", "set", "--pid", server.pid, "--preset", "suspend20"],
            ["app", "show", "--pid", server.pid],
            ["set", v0, "--irq-suspend-timeout", "1ms", "--revert-after", "600"],
            *([verb] for verb in ("status", "confirm", "doctor", "diff", "metrics", "undo")),
            ["top", "--count", "1", "--interval", "0.1"],
        ]
        documents = []
        for command in commands:
            at = command.index("--") if "--" in command else len(command)
            documents.append(napictl(*command[:at], "--json", *command[at:], expect=None).json)
    assert sum("error" in document for document in documents) == 1
    assert keys(documents) - words(section(page_text("napictl.8"), "JSON")) == set()
