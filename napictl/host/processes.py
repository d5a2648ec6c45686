"""Other processes: who they are, and borrowing their epoll instances without stopping them."""

import errno
import os
import re
import select
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from napictl.errors import Failure
from napictl.host.syscalls import pidfd_getfd, pidfd_open
from napictl.model import Process

EPOLL = "anon_inode:[eventpoll]"
_CAP_NET_RAW, _CAP_SYS_PTRACE, _CAP_SYS_ADMIN = 13, 19, 21
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class NoAccess(Failure):
    """We lack the rights to reach into a process."""


class NoSupport(Failure):
    """The kernel is too old to show or set another process's epoll parameters."""

    def __init__(self) -> None:
        super().__init__(
            "this kernel has no busy-poll parameters for epoll instances",
            "use Linux 6.9 or later; IRQ suspension needs 6.13, or napictl's series for 6.12",
        )


def identify(pid: int) -> Process | None:
    """None for a process that has ended, reaped or not, or that /proc hides."""
    head, _, tail = read_file(f"/proc/{pid}/stat").rpartition(") ")  # a name may hold anything
    fields = tail.split()
    if not head or fields[0] in "ZX":
        return None
    return Process(pid, int(fields[19]), head.partition("(")[2])


def _has_capability(number: int) -> bool:
    capabilities = re.search(r"^CapEff:\s*(.*)", read_file("/proc/self/status"), re.M)
    return bool(capabilities and int(capabilities[1], 16) >> number & 1)


def may_trace_all() -> bool:
    return _has_capability(_CAP_SYS_PTRACE)


def may_steer() -> bool:
    return all(map(_has_capability, (_CAP_NET_RAW, _CAP_SYS_PTRACE, _CAP_SYS_ADMIN)))


def network_namespace(pid: int) -> int | None:
    """Its inode number; None if the process has ended or is beyond our rights."""
    try:
        return os.stat(f"/proc/{pid}/ns/net").st_ino
    except OSError:
        return None


class ProcessHandle:
    """A handle that stays with one process, even when its PID is given to another."""

    def __init__(self, process: Process, pidfd: int) -> None:
        self.process = process
        self._pidfd = pidfd

    @classmethod
    @contextmanager
    def open(cls, pid: int, started: int | None = None) -> Iterator[Self | None]:
        """Gives None if there is no such process, or if it started at another time."""
        pidfd = _open_pidfd(pid)
        if pidfd is None:
            yield None
            return
        try:
            # In this order: if the handle's process outlives the read, it is the one read.
            process = identify(pid)
            if _has_exited(pidfd):
                process = None
            elif process is None and not read_file(f"/proc/{pid}/stat") and not _has_exited(pidfd):
                raise _refusal(f"PID {pid}")
            yield cls(process, pidfd) if process and started in (None, process.started) else None
        finally:
            os.close(pidfd)

    def epolls(self) -> list[int]:
        """The descriptors of its epoll instances."""
        found = []
        with self._reaching(), ExitStack() as stack:
            folder = os.open(f"/proc/{self.process.pid}/fd", os.O_DIRECTORY)
            stack.callback(os.close, folder)
            for name in os.listdir(folder):
                with suppress(FileNotFoundError):  # closed meanwhile
                    if os.readlink(name, dir_fd=folder) == EPOLL:
                        found.append(int(name))
        return found

    @contextmanager
    def borrowed(self, fd: int, links: Container[str] = (EPOLL,)) -> Iterator[int | None]:
        """Our own copy of a file, for this block; None unless /proc calls it one of `links`.

        Borrow only epoll instances and, for one call, a listener. A socket that its owner closes
        while we hold a copy stays in the owner's epoll sets, and goes on raising events there.
        """
        with ExitStack() as stack:
            file = None
            with self._reaching():
                if os.readlink(f"/proc/{self.process.pid}/fd/{fd}") in links:
                    copy = pidfd_getfd(self._pidfd, fd)
                    stack.callback(os.close, copy)
                    # No call checks and copies at once, so the number may be reused in between.
                    file = copy if os.readlink(f"/proc/self/fd/{copy}") in links else None
            if file is None:
                stack.close()
            yield file

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Leaves the block quietly if the process or the descriptor has gone."""
        try:
            yield
        except PermissionError:
            if identify(self.process.pid) and not _has_exited(self._pidfd):
                raise _refusal(str(self.process)) from None
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESRCH, errno.EBADF):
                raise _failure(str(self.process), error) from None


def _open_pidfd(pid: int) -> int | None:
    try:
        return pidfd_open(pid)
    except PermissionError:
        raise _refusal(f"PID {pid}") from None
    except OSError as error:
        if error.errno in (errno.ESRCH, errno.ENOENT, errno.EINVAL):  # the last two: a thread
            return None
        raise _failure(f"PID {pid}", error) from None


def _has_exited(pidfd: int) -> bool:
    watch = select.poll()
    watch.register(pidfd, select.POLLIN)
    return bool(watch.poll(0))


def _failure(name: str, error: OSError) -> Failure:
    if error.errno == errno.ENOSYS:
        return NoSupport()
    return Failure(f"cannot reach into {name}: {error.strerror}", "run the command again")


def _refusal(name: str) -> NoAccess:
    scope = read_file(_YAMA).strip()
    if scope == "3":
        cause = "Yama forbids it to everybody (kernel.yama.ptrace_scope is 3)"
        hint = "set that sysctl to 2 or less in /etc/sysctl.d, and reboot"
    elif not may_trace_all():
        yama = f", which Yama demands (kernel.yama.ptrace_scope is {scope})"
        cause = f"it takes ptrace rights{yama if scope in ('1', '2') else ''}"
        hint = "run napictl as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    else:
        cause = "we have ptrace rights, but a sandbox or a security module forbids it"
        hint = "allow CAP_DAC_READ_SEARCH and the system call pidfd_getfd; see the audit log"
    return NoAccess(f"no permission to reach into {name}: {cause}", hint)


def read_file(path: str) -> str:
    """Empty if it can't be read, as happens to a process's files at any time."""
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
