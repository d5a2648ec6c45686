"""The policy script, and the ways in which asking for a rescan can fail. Guests do the rest."""

import os
import signal
import socket
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from napictl.host import services
from napictl.host.live import LiveHost
from napictl.kinds.irq import PINS_FILE
from napictl.state.journal import Journal
from tests.support.namespaces import mount
from tests.support.running import ROOT

POLICY = ROOT / "systemd/irqbalance-policy"
OURS, ANOTHER = "0000:3b:00.0", "0000:3b:00.1"
BAN = "ban=true\n"


def ask(irq, actions="eth0-rx-0", device=OURS, arguments=""):
    Path(f"/sys/kernel/irq/{irq}").mkdir(exist_ok=True)
    Path(f"/sys/kernel/irq/{irq}/actions").write_text(f"{actions}\n")
    command = [POLICY, f"/sys/bus/pci/devices/{device}", str(irq)]
    environment = {"IRQBALANCE_ARGS": arguments}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def pins(namespaces):
    mount("tmpfs", "/sys/kernel/irq")
    port = f"port:/sys/devices/pci0000:3a/{OURS}:0"
    with Journal().lock():
        Journal().replace(
            PINS_FILE, f"40\teth0-rx-0\t{port}\n41\tvfio-msix[0]\tvfio:0000:5e:00.0\n"
        )


def test_only_the_very_irq_is_banned():
    assert ask(40) == ask(40, device="sys") == BAN
    assert ask(41, "vfio-msix[0]", "sys") == BAN
    assert ask(4) == ask(400) == ask(41, "vfio-msix0", "sys") == ""
    assert ask(40, "nvme0q1", ANOTHER) == ask(40, "", ANOTHER) == ""


def test_a_pin_outlasts_the_name_of_its_irq():
    assert ask(40, "") == ask(40, "renamed-rx-0") == ask(41, "", "0000:5e:00.0") == BAN


def test_without_a_list_nothing_is_banned():
    os.unlink("/run/napictl/pinned-irqs")
    assert ask(40) == ""


@pytest.mark.parametrize(
    "spelling",
    [
        "--policyscript={}",
        "--policyscript {}",
        '--policyscript="{}" -t 5',
        "--policy={}",
        "-l {}",
        "-l{}",
        "-fl {}",
        "-l /replaced -i 9 -l {}",
    ],
)
def test_the_admins_script_decides_the_rest(tmp_path, spelling):
    arguments = spelling.format(script(tmp_path / "own", 'echo "ban=false $*"'))
    assert ask(50, arguments=arguments) == f"ban=false /sys/bus/pci/devices/{OURS} 50\n"
    assert ask(40, arguments=arguments) == BAN


def test_in_the_admins_folder_the_first_script_with_a_policy_decides(tmp_path):
    script(tmp_path / "1", "echo ban=true").chmod(0o644)
    script(tmp_path / "2", "echo ban=true; exit 1")
    script(tmp_path / "3", "echo balance_level=core")
    script(tmp_path / "4", "echo ban=true")
    assert ask(50, arguments=f"-l {tmp_path}") == "balance_level=core\n"


def test_a_script_that_calls_ours_is_no_loop(tmp_path):
    own = script(tmp_path / "own", f'{POLICY} "$@"; echo numa_node=1')
    assert ask(50, arguments=f"-l {own}") == "numa_node=1\n"


def rescan(process):
    entry = {"name": "irqbalance", "pid": process.pid, "napictl-policy": True}
    services.rescan_irqbalance(SimpleNamespace(services=lambda: [entry], read=LiveHost().read))
    return process.wait(60)


@pytest.fixture
def balancer(monkeypatch):
    """A process that SIGHUP ends."""
    monkeypatch.setattr(services, "_START_S", 0.0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["env", "--default-signal=HUP", "cat"], **pipes) as process:
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        yield process


def test_without_a_socket_it_gets_sighup(balancer):
    assert rescan(balancer) == -signal.SIGHUP


def test_a_ban_of_irq_0_lifts_no_other(balancer):
    def answer():
        for reply in (b"SLEEP 10 IRQ 9 LOAD 0 IRQ 0 LOAD 0 IRQ 24 LOAD 0 BANNED 0", b""):
            with listener.accept()[0] as connection:
                requests.append(connection.recv(500))
                connection.sendall(reply)
        balancer.terminate()

    requests = []
    os.mkdir("/run/irqbalance")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/run/irqbalance/irqbalance{balancer.pid}.sock")
        listener.listen()
        threading.Thread(target=answer, daemon=True).start()
        rescan(balancer)
    assert requests == [b"setup\0", b"settings ban irqs 0 9 24\0"]


@pytest.mark.parametrize(
    ("arguments", "asks"),
    [
        ("-l /own --policyscript=/napictl/irqbalance-policy", True),
        ("-fl /napictl/irqbalance-policy -i 9", True),
        ("-l/napictl/irqbalance-policy --policy /own", False),
        ("--foreground", False),
    ],
)
def test_the_last_script_counts_in_any_spelling(arguments, asks):
    files = {"/proc/7/comm": "irqbalance\n", "/proc/7/cmdline": arguments.replace(" ", "\0")}
    host = SimpleNamespace(listdir=lambda _: ["7"], read=files.get)
    assert services.running_services(host)[0]["napictl-policy"] is asks


@pytest.mark.parametrize(
    "setup", ["", "".join(f"IRQ {n} LOAD 0 " for n in range(1000, 1100)) + "BANNED 0"]
)
def test_a_ban_list_that_is_unknown_or_would_be_cut_short_is_never_written(balancer, setup):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(500)
            connection.sendall(setup.encode())

    os.mkdir("/run/irqbalance")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"/run/irqbalance/irqbalance{balancer.pid}.sock")
        listener.listen()
        threading.Thread(target=answer, daemon=True).start()
        assert rescan(balancer) == -signal.SIGHUP
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
