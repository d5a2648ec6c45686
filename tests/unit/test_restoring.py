"""What `undo` leaves alone, and what it says of it."""

from napictl.core.changes import Address, Change
from napictl.core.commands import NETNS, NetnsOption
from napictl.core.keys import EVERY_SLOT, ProcessKey
from napictl.registry import kind_of
from tests.support.memory import PID
from tests.support.running import napictl


def test_a_new_napi_gets_the_old_value_only_if_it_holds_ours(host):
    nic = host.nics["eth0"]
    napictl("set", "eth0", "--defer-hard-irqs", "5")
    host.restart(nic)
    nic.napis[1]["defer-hard-irqs"] = 7  # somebody else's
    napictl("undo")
    assert [napi["defer-hard-irqs"] for napi in nic.napis[:2]] == [0, 7]


def test_the_child_that_has_inherited_epoll_values_is_named_in_a_whole_command(host):
    host._files[f"/proc/{PID}/comm"] = "a (PID 1)\n"
    host._imply_folders(f"/proc/{PID}/comm")
    host.set_epoll(PID, 1, 3, {"busy-poll-usecs": 64})
    where = EVERY_SLOT, Address(pid=77, started=1, fd=3)

    def warning(name):
        record = Change(ProcessKey(77, 1), name, "busy-poll-usecs", *where, 0, 64)
        return kind_of(record.setting).inheritance_warning(host, [record])

    token = NETNS.set(NetnsOption("blue"))
    try:
        command = f"'napictl app set --pid {PID} --busy-poll-usecs 0 --netns blue'"
        assert command in warning("a (PID 1) (PID 77)")
        assert "--pid PID " in warning("a (PID 77)")
    finally:
        NETNS.reset(token)
