"""The journal's files and its lock. Reading needs neither the lock nor privilege.

Whatever must happen after the first write to the kernel is a rename or an unlink, which need
no free space.
"""

import fcntl
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from napictl.changes import Wish
from napictl.errors import Failure
from napictl.journal.intent import Intent
from napictl.journal.records import (
    VERSION,
    Document,
    Pending,
    Pin,
    Transaction,
    wishes_from_list,
    wishes_to_list,
)

FOLDER = Path("/run/napictl")
HISTORY = 100
LOCK_PATIENCE_S = 120.0

T = TypeVar("T")


class Journal:
    def __init__(self, folder: Path = FOLDER) -> None:
        self.folder = folder
        self._transactions = folder / "transactions"

    @contextmanager
    def lock(
        self, patience_s: float = LOCK_PATIENCE_S, check: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """`check` raises to stop waiting."""
        with self._storing():
            for folder in (self.folder, self._transactions):
                with suppress(FileExistsError):
                    folder.mkdir()
                    folder.chmod(0o755)
            # Only root may open it, so that nobody else can hold it.
            fd = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            give_up = time.monotonic() + patience_s
            while not _try_lock(fd):
                if time.monotonic() > give_up:
                    raise Failure(
                        "another napictl is still changing this host",
                        f"wait for it; 'fuser {self.folder}/lock' names it",
                    )
                check()
                time.sleep(0.02)
            yield
        finally:
            os.close(fd)

    def is_locked(self) -> bool:
        return is_flocked(self.folder / "lock")

    def intent(self) -> Intent:
        wishes = self._load("intent.json", lambda document: wishes_from_list(document["wishes"]))
        return Intent(tuple(wishes or ()))

    def stage_intent(self, intent: Intent) -> None:
        self._save("intent.staged", {"wishes": wishes_to_list(intent.wishes)})

    def commit_intent(self) -> None:
        (self.folder / "intent.staged").replace(self.folder / "intent.json")

    def save_intent(self, intent: Intent) -> None:
        self.stage_intent(intent)
        self.commit_intent()

    def originals(self) -> list[Wish]:
        """Each value from before napictl first changed it."""
        return self._load("originals.json", lambda d: wishes_from_list(d["wishes"])) or []

    def save_originals(self, originals: Iterable[Wish]) -> None:
        self._save("originals.json", {"wishes": wishes_to_list(originals)})

    def profiles_applied(self) -> int:
        """Changes with each plain `apply`, which tells the daemon to read the profiles again."""
        try:
            return (self.folder / "applied").stat().st_mtime_ns
        except OSError:
            return 0

    def mark_profiles_applied(self) -> None:
        with suppress(OSError):  # the kernel is already changed; a reload mends the daemon
            (self.folder / "applied").touch()
            os.utime(self.folder / "applied", ns=(time.time_ns(),) * 2)

    def transaction_ids(self) -> list[int]:
        """Oldest first."""
        try:
            paths = list(self._transactions.iterdir())
        except OSError:
            return []
        return sorted(
            int(p.stem) for p in paths if p.suffix in (".json", ".open") and p.stem.isdigit()
        )

    def is_finished(self, number: int) -> bool:
        return not (self._transactions / f"{number}.open").exists()

    def transaction(self, number: int) -> Transaction | None:
        finished = self.is_finished(number)
        name = f"transactions/{number}.{'json' if finished else 'open'}"
        return self._load(name, lambda document: Transaction.from_document(document, finished))

    def save_open(self, transaction: Transaction) -> None:
        self._save(f"transactions/{transaction.id}.open", transaction.to_document())

    def finish(self, number: int) -> None:
        (self._transactions / f"{number}.open").replace(self._transactions / f"{number}.json")
        for old in self.transaction_ids()[:-HISTORY]:
            self.forget(old)

    def reopen(self, number: int) -> None:
        with suppress(FileNotFoundError):
            (self._transactions / f"{number}.json").replace(self._transactions / f"{number}.open")

    def forget(self, number: int) -> None:
        for suffix in ("json", "open"):
            (self._transactions / f"{number}.{suffix}").unlink(missing_ok=True)

    def pending(self) -> Pending | None:
        return self._load("pending.json", lambda d: Pending(*(d[key] for key in Pending._fields)))

    def save_pending(self, pending: Pending) -> None:
        self._save("pending.json", pending._asdict())

    def clear_pending(self) -> None:
        (self.folder / "pending.json").unlink(missing_ok=True)

    def pins(self) -> list[Pin]:
        """In lines of tab-separated fields, for irqbalance's policy script."""
        try:
            lines = os.fsdecode((self.folder / "pinned-irqs").read_bytes()).splitlines()
        except OSError:
            return []
        rows = (line.split("\t") for line in lines)
        return [Pin(int(row[0]), *row[1:]) for row in rows if len(row) == 3 and row[0].isdigit()]

    def save_pins(self, pins: Iterable[Pin]) -> None:
        self._replace("pinned-irqs", "".join("\t".join(map(str, pin)) + "\n" for pin in pins))

    def _load(self, name: str, convert: Callable[[Document], T]) -> T | None:
        path = self.folder / name
        try:
            document = json.loads(path.read_bytes())
            if document["version"] != VERSION:
                raise Failure(f"{path} was written by a newer napictl", "use that one, or reboot")
            return convert(document)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Failure(f"cannot read {path}: {error.strerror}", "run napictl as root") from None
        except (ValueError, KeyError, TypeError):
            raise Failure(f"{path} is damaged", "remove it; what it recorded is lost") from None

    def _save(self, name: str, document: Document) -> None:
        self._replace(name, json.dumps({"version": VERSION, **document}, separators=(",", ":")))

    def _replace(self, name: str, text: str) -> None:
        draft = self.folder / "draft"
        with self._storing():
            try:
                draft.write_bytes(os.fsencode(text))
                draft.chmod(0o644)
                draft.replace(self.folder / name)
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def _storing(self) -> Iterator[None]:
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


class CannotStore(Failure):
    """The journal's file system is full or read-only."""


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_flocked(path: Path) -> bool:
    """Asks /proc/locks, which needs no privilege and disturbs no holder."""
    try:
        file = path.stat()
        locks = Path("/proc/locks").read_text()
    except OSError:
        return False
    return f" {os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino} " in locks
