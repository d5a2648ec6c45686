"""The journal's folder: its locks, and files that are replaced whole. Anybody may read it."""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napictl.core.errors import Failure

FOLDER = Path("/run/napictl")
LOCK_PATIENCE_S = 120.0


class CannotStore(Failure):
    """The journal's file system is full or read-only."""


class Locked(Failure):
    """Another process holds the lock."""


class Folder:
    """The folder of the journal and the daemon's files: /run/napictl, unless another is given."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or FOLDER

    @contextmanager
    def lock(
        self,
        patience_s: float = LOCK_PATIENCE_S,
        check: Callable[[], None] = lambda: None,
        name: str = "lock",
    ) -> Iterator[None]:
        """Hold a lock for the block. Raises Locked after waiting `patience_s` for it.

        `check` is called while waiting, and may raise to give up sooner.
        """
        give_up = time.monotonic() + patience_s
        while (fd := self.try_lock(name)) is None:
            if time.monotonic() >= give_up:
                raise Locked(
                    "another napictl is still changing this host",
                    f"wait for it; 'fuser {self.folder / name}' names it",
                )
            check()
            time.sleep(0.02)
        try:
            yield
        finally:
            os.close(fd)

    def try_lock(self, name: str) -> int | None:
        """Take a lock without waiting, and return its descriptor; None if it is already held.

        Each try creates the folder and opens the file anew, as they may have been deleted.
        """
        with self.storing():
            for folder in (self.folder, self.folder / "transactions"):
                with suppress(FileExistsError):
                    folder.mkdir()
                    folder.chmod(0o755)
            # Only root may open it, so that nobody else can hold it. Read-only, so that it can
            # be had on a read-only file system.
            fd = os.open(self.folder / name, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        return fd

    def holder_of_deleted(self, name: str) -> int | None:
        """Return the PID of the process that still holds a lock whose file was deleted, if any."""
        with suppress(OSError):
            device = _device_number(self.folder.parent.stat())
            for pid in (pid for pid, on, _ in _held_locks() if on == device):
                with suppress(OSError):
                    files = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
                    if f"{self.folder / name} (deleted)" in files:
                        return int(pid)
        return None

    def is_locked(self, name: str = "lock") -> bool:
        """True if the lock is held. /proc/locks tells, without privilege or taking the lock."""
        try:
            file = (self.folder / name).stat()
            return (_device_number(file), str(file.st_ino)) in (lock[1:] for lock in _held_locks())
        except OSError:
            return False

    def modified_ns(self) -> int | None:
        """Return when a file was last put into the folder or taken out; None without the folder."""
        try:
            return os.stat(self.folder).st_mtime_ns
        except OSError:
            return None

    def read(self, name: str) -> str:
        """Return a file's text, or "" if it can't be read."""
        with suppress(OSError):
            return os.fsdecode((self.folder / name).read_bytes())
        return ""

    def replace(self, name: str, text: str) -> None:
        """Replace a file's text atomically."""
        draft = self.folder / f"{name}.draft"
        with self.storing():
            try:
                draft.write_bytes(os.fsencode(text))
                draft.chmod(0o644)
                draft.replace(self.folder / name)
            finally:
                draft.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with self.storing():
            (self.folder / name).unlink(missing_ok=True)

    @contextmanager
    def storing(self) -> Iterator[None]:
        """Turn the block's OSError into CannotStore or, for lack of permission, a Failure."""
        try:
            yield
        except PermissionError:
            raise Failure(
                f"no permission to change this host: {self.folder} is root's",
                "run napictl as root, or add --dry-run to see what it would do",
            ) from None
        except OSError as error:
            raise CannotStore(
                f"cannot keep the undo record in {self.folder}: {error.strerror}",
                f"make room in {self.folder.parent}; napictl changes nothing that it can't undo",
            ) from None


def _held_locks() -> list[tuple[str, str, str]]:
    """List the PID, the device number and the inode of each exclusive lock on the host."""
    return re.findall(r"WRITE ([0-9]+) (\w+:\w+):([0-9]+) ", Path("/proc/locks").read_text())


def _device_number(file: os.stat_result) -> str:
    """Return the major and minor number of a file's file system, as /proc/locks spells them."""
    return f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}"
