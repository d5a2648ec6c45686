import pytest

from tests.support.hosts import SyntheticHost
from tests.support.ports import PortsHost
from tests.support.running import napictl


@pytest.fixture(params=["6.1", "6.12"])
def old_host(request, tmp_path):
    host = SyntheticHost(kernel=request.param)
    host.nic("eth0")
    host.files[f"{host.paths['eth0']}/gro_flush_timeout"] = "20000\n"
    return host.save(tmp_path)


def test_show_gives_what_sysfs_has(old_host):
    assert "gro-flush-timeout 20us" in napictl("show", "--from", old_host).out


def test_a_whole_device_goes_through_sysfs(old_host):
    result = napictl("set", "eth0", "--preset", "defer20", "-n", "--json", "--from", old_host)
    assert result.json["changes"] == [
        {"device": "eth0", "setting": "defer-hard-irqs", "old": 0, "new": 100}
    ]
    assert "sysfs" in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["--preset", "suspend20"],
        ["--preset", "base", "--queues", "0"],
        ["--preset", "base", "--napi", "8193"],
    ],
)
def test_more_than_that_names_the_way_out(old_host, arguments):
    error = napictl("set", "eth0", *arguments, "-n", "--from", old_host, expect=1).err
    assert "6.13" in error and "kernel/" in error


@pytest.mark.parametrize(
    ("arguments", "words"), [(["busy-poll"], "6.19"), (["on", "--queues", "0"], "6.17")]
)
def test_threads_on_6_13(tmp_path, arguments, words):
    host = SyntheticHost()
    host.nic("eth0")
    command = ["set", "eth0", "-n", "--from", host.save(tmp_path), "--threaded"]
    assert "sysfs" in napictl(*command, "on").err
    assert words in napictl(*command, *arguments, expect=1).err


def test_threads_are_never_turned_off_on_a_down_link(tmp_path):
    host = SyntheticHost(kernel="6.1")
    host.nic("eth0", up=False)
    host.files[f"{host.paths['eth0']}/threaded"] = "1\n"
    command = ["set", "eth0", "-n", "--from", host.save(tmp_path)]
    assert "can hang" in napictl(*command, "--threaded", "off", expect=1).err
    assert "defer-hard-irqs" in napictl(*command, "--preset", "defer20").out


def test_an_undo_does_not_turn_threads_off_on_a_down_link(monkeypatch, tmp_path):
    """It writes without the review that stops `set`."""
    machine = PortsHost(kernel="6.1")
    machine.nic("eth0")
    host = machine.install(monkeypatch, tmp_path)
    napictl("set", "eth0", "--threaded", "on")
    host.netlink("link")[0]["up"] = False
    host.writes.clear()
    assert "may hang" in napictl("undo", expect=None).err
    assert host.writes == []
