"""Other processes: who they are, and borrowing their epoll instances without stopping them."""

import errno
import os
import select
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from napictl.core.errors import Failure, NoAccess, NoSupport
from napictl.core.model import Process
from napictl.host import procfs
from napictl.host.syscalls import pidfd_getfd, pidfd_open

EPOLL = "anon_inode:[eventpoll]"
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


class _ProcReader:
    """Reads the files of /proc that are alike in every network namespace."""

    def read(self, path: str) -> str | None:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
        return None


_PROC = _ProcReader()


def identify(pid: int) -> Process | None:
    """Return the process with this PID. None if it has ended, or if /proc hides it."""
    found = procfs.stat(_PROC, pid)
    return Process(pid, found.started, found.name) if found and not found.has_exited else None


class ProcessHandle:
    """A handle that stays with one process, even when its PID is given to another."""

    def __init__(self, process: Process, pidfd: int) -> None:
        self.process = process
        self._pidfd = pidfd

    @classmethod
    @contextmanager
    def open(cls, pid: int, started: int | None = None) -> Iterator[Self | None]:
        """Yield a handle; None if there is no such process, or if it started at another time."""
        pidfd = _open_pidfd(pid)
        if pidfd is None:
            yield None
            return
        try:
            # In this order: if the handle's process outlives the read, it is the one read.
            process = identify(pid)
            if _has_exited(pidfd):
                process = None
            elif process is None and not procfs.stat(_PROC, pid) and not _has_exited(pidfd):
                raise _refusal(f"PID {pid}")
            yield cls(process, pidfd) if process and started in (None, process.started) else None
        finally:
            os.close(pidfd)

    def epolls(self) -> list[int]:
        """List the descriptors of the process's epoll instances."""
        found = []
        with self._ignoring_gone(), ExitStack() as stack:
            folder = os.open(f"/proc/{self.process.pid}/fd", os.O_DIRECTORY)
            stack.callback(os.close, folder)
            for name in os.listdir(folder):
                with suppress(FileNotFoundError):  # closed meanwhile
                    if os.readlink(name, dir_fd=folder) == EPOLL:
                        found.append(int(name))
        return found

    @contextmanager
    def borrowed(self, fd: int, links: Container[str] = (EPOLL,)) -> Iterator[int | None]:
        """Yield our own copy of a descriptor; None unless its link in /proc is one of `links`.

        Borrow only epoll instances and, for one call, a listener. A socket that its owner closes
        while we hold a copy stays in the owner's epoll sets, and goes on raising events there.
        """
        with ExitStack() as stack:
            file = None
            with self._ignoring_gone():
                if os.readlink(f"/proc/{self.process.pid}/fd/{fd}") in links:
                    copy = pidfd_getfd(self._pidfd, fd)
                    stack.callback(os.close, copy)
                    # No call checks and copies at once, so the number may be reused in between.
                    file = copy if os.readlink(f"/proc/self/fd/{copy}") in links else None
            if file is None:
                stack.close()
            yield file

    @contextmanager
    def _ignoring_gone(self) -> Iterator[None]:
        """Leave the block quietly if the process or descriptor has gone. Explain other errors."""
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
    """Return the error for a process that we may not reach into, with the likely cause."""
    scope = (_PROC.read(_YAMA) or "").strip()
    if scope == "3":
        cause = "Yama forbids it to everybody (kernel.yama.ptrace_scope is 3)"
        hint = "set that sysctl to 2 or less in /etc/sysctl.d, and reboot"
    elif not procfs.has_capabilities(_PROC, procfs.CAP_SYS_PTRACE):
        yama = f", which Yama demands (kernel.yama.ptrace_scope is {scope})"
        cause = f"it takes ptrace rights{yama if scope in ('1', '2') else ''}"
        hint = "run napictl as root, with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    else:
        cause = "we have ptrace rights, but a sandbox or a security module forbids it"
        hint = "allow CAP_DAC_READ_SEARCH and the system call pidfd_getfd; see the audit log"
    return NoAccess(f"no permission to reach into {name}: {cause}", hint)
