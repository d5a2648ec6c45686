"""The scripts of completions/, tested by typing in the real shells."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.namespaces import add_veth, mount, sh
from tests.support.running import HOSTS, ROOT
from tests.support.shells import shell as open_shell

SCRIPTS = ROOT / "completions"
# Each as a package installs it: a file that the shell finds when it needs it.
INSTALLED = {
    "bash": f"source {SCRIPTS}/napictl.bash",
    "zsh": f"fpath=({SCRIPTS} $fpath); autoload compinit; compinit -u -D",
    "fish": f"set -p fish_complete_path {SCRIPTS}",
}
PRINTED = {
    "bash": 'eval "$(napictl completion bash)"',
    "zsh": 'autoload compinit; compinit -u -D; eval "$(napictl completion zsh)"',
    "fish": "napictl completion fish | source",
}
BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"


@pytest.fixture(params=INSTALLED)
def bare_shell(request, namespaces, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"this test needs {request.param}")
    (tmp_path / ".bin").mkdir()
    (command := tmp_path / ".bin/napictl").write_text(
        f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" -m napictl "$@"\n'
    )
    command.chmod(0o755)
    # Without this folder, fish starts a long job that reads every man page.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    path = f"{command.parent}:{os.environ['PATH']}"
    with open_shell(request.param, tmp_path, {"PATH": path}) as opened:
        yield opened


@pytest.fixture
def shell(bare_shell):
    bare_shell.run(INSTALLED[bare_shell.name])
    return bare_shell


def check(shell, cases):
    """Each case is what is typed before Tab, and its last word afterwards."""
    found = {typed: shell.words_after(f"napictl {typed}\t") for typed in cases}
    assert found == {typed: [*typed.split(" ")[:-1], word] for typed, word in cases.items()}


def test_commands_options_and_values(shell):
    cases = {
        "conf": "confirm",
        "exp": "export",  # and not the timer's hidden verb
        "app se": "set",
        "--js": "--json",
        "set lo --gro-": "--gro-flush-timeout",
        "set lo --rx-ring m": "max",
        "set lo --rps-cpus n": "none",
        "set lo --preset na": "napibusy",
        "set lo --preset=na": "--preset=napibusy",
        "set --threaded=on --preset fu": "fullbusy",
        "tune lo --presets base,fu": "base,fullbusy",
        "set lo --threaded b": "busy-poll",
        "pin lo --cpus is": "isolated",
        "completion z": "zsh",
    }
    check(shell, cases)


def test_interfaces(shell):
    add_veth("uplink0", "wan0")
    sh("ip link add 'x$(id);y' type veth peer name wan1")
    cases = {
        "upl": "uplink0",
        "lo upl": "uplink0",
        "--json upl": "uplink0",
        "set upl": "uplink0",
        "set wan0 wa": "wan1",
        "apply --device=upl": "--device=uplink0",
        "show x": "x$(id);y",
    }
    check(shell, cases)


def test_a_devices_queues(shell):
    add_veth("one", "one-peer", queues=1)
    add_veth("many", "many-peer", queues=8)
    sh("ip link add link one name top numrxqueues 8 type macvlan")
    cases = {
        "set one --queues ": "0",
        "set one --queues=": "--queues=0",
        "pin top --queues ": "0",
        "set one --queues 0-": "0-0",
    }
    check(shell, cases)
    # A space follows only a word that was completed.
    assert shell.words_after("napictl set many --queues 7\tx")[-2:] == ["7", "x"]
    assert shell.words_after("napictl set many --queues 8\tx")[-1] == "8x"


def test_another_namespace_and_a_snapshot(shell, tmp_path):
    sh("ip netns add blue")
    sh("ip -n blue link add inner0 numrxqueues 1 type veth peer name other0")
    sh("ip -n blue link set inner0 up")
    shutil.copy(HOSTS / "i40e-eth1-and-eth10.json", tmp_path / "host.json")
    cases = {
        "show --netns bl": "blue",
        "show --netns blue inn": "inner0",
        "set --netns blue inner0 --queues ": "0",
        "show --netns absent lo": "lo",
        "show --from ho": "host.json",
        "show --from ~/host.json e": "eth1",
    }
    found = {typed: shell.words_after(f"napictl {typed}\t")[-1] for typed in cases}
    assert found == cases


def test_units_and_pci_addresses(shell):
    """A test can start no unit and plug in no card, so it makes their folders."""
    mount("tmpfs", "/sys/fs/cgroup")
    os.makedirs("/sys/fs/cgroup/system.slice/memcached.service")
    os.makedirs("/sys/fs/cgroup/system.slice/system-cache.slice/cache@blue.service")
    mount("tmpfs", "/sys/bus")
    for address, kind in (("0000:3a:00.0", "0x010802\n"), ("0000:3b:00.1", "0x020000\n")):
        os.makedirs(f"/sys/bus/pci/devices/{address}")
        Path(f"/sys/bus/pci/devices/{address}/class").write_text(kind)
    cases = {
        "app show --unit mem": "memcached.service",
        "doctor --unit=cache@b": "--unit=cache@blue.service",
        "pin 0000:3": "0000:3b:00.1",
        "pin 0000:3b:00.1 --cpus lo": "local",
        "set 0000:3": "0000:3",
    }
    check(shell, cases)


def test_profile_files(shell, tmp_path):
    (tmp_path / "site").mkdir()
    for name in ("web.toml", "web.txt", "two words.toml", "site/db.toml"):
        (tmp_path / name).touch()
    cases = {
        "check we": "web.toml",
        "diff tw": "two words.toml",
        "apply si\td": "site/db.toml",
        "apply ~/we": f"{tmp_path}/web.toml",
        "apply --staged=we": "--staged=web.toml",
    }
    check(shell, cases)


def test_the_printed_script_lists_verbs_beside_interfaces(bare_shell):
    add_veth("uplink0")
    bare_shell.run(PRINTED[bare_shell.name])
    bare_shell.type("napictl u\t\t")
    screen = bare_shell.wait_for("ndo", "plink0")  # fish colours what was typed
    assert ("Take back" in screen) == (bare_shell.name != "bash")


@pytest.mark.parametrize("bare_shell", ["bash"], indirect=True)
def test_after_sudo(shell):
    if not os.path.exists(BASH_COMPLETION):
        pytest.skip("this test needs bash-completion")
    shell.run(f"source {BASH_COMPLETION}")
    assert shell.words_after("sudo napictl set lo --preset=na\t")[-1] == "--preset=napibusy"
