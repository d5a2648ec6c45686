"""No command takes a copy of another program's socket."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import add_client_link, list_as_unit, received, started
from tests.support.running import COMMAND, eventually, napictl
from tests.support.servers import TOOLS, load, memcached

pytestmark = pytest.mark.exclusive

SUSPEND = ("--preset", "suspend20")
UNIT = ("--unit", "demo")
# Each of these reaches into the program. Those that write leave something for the next.
REACHING = [
    ("app", "show", *UNIT),
    ("doctor", *UNIT),
    ("doctor",),
    ("app", "set", *UNIT, *SUSPEND),
    ("undo",),
    ("app", "set", *UNIT, *SUSPEND),
    ("reset",),
    ("diff",),
    ("apply",),
]
OTHERS = [("show",), ("status",), ("metrics",), ("snapshot",), ("export",), ("top", "--count", "1")]


def borrowed(log):
    """What each copy was, as strace names the descriptor that the call returned."""
    return set(re.findall(r"pidfd_getfd.* = \d+<(.*)>$", Path(log).read_text(), re.M))


def test_only_epoll_instances_are_borrowed(tmp_path, write_profile):
    if missing := [tool for tool in (*TOOLS, "strace") if not shutil.which(tool)]:
        pytest.skip(f"needs {', '.join(missing)}")
    log, epoll = tmp_path / "log", {"anon_inode:[eventpoll]"}
    traced = ("strace", "-f", "--seccomp-bpf", "-y", "-e", "pidfd_getfd", "-o", log, *COMMAND)
    add_client_link()
    with memcached(None) as pid, load("memcached"):
        list_as_unit("system.slice/demo.service", pid)
        write_profile('[[app]]\nunit = "demo"\npreset = "suspend20"\n')
        napictl("set", "v0", *SUSPEND)
        eventually(lambda: received() > 1000)
        for arguments in (*OTHERS, *REACHING):
            done = subprocess.run([*traced, *arguments], capture_output=True)
            assert done.returncode in (0, 3), done
            assert borrowed(log) <= epoll, arguments
            assert borrowed(log) or arguments in OTHERS, arguments
        write_profile('[[app]]\nunit = "demo"\nbusy-poll-usecs = 7\n')
        with started(*traced, "daemon"):
            shown = ("app", "show", "--json", *UNIT)
            eventually(lambda: napictl(*shown).json["epolls"][-1]["busy_poll_usecs"] == 7)
            assert eventually(lambda: borrowed(log)) == epoll
