"""The journal: the wanted state, the stack of transactions, the deadline and the originals.

A transaction's file is N.open, N.json or N.undone, and only N.json is in force. Readers subtract
the others, and those past their deadline, from the stored state. So committing and undoing are each
one rename, and a deadline holds even if nothing can be written.
"""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from napictl.core.changes import Rounded, Topic, Wanted, topic, writes_among
from napictl.core.commands import UNDO
from napictl.core.errors import Failure
from napictl.core.keys import parse_key
from napictl.state import formats
from napictl.state.folder import CannotStore, Folder
from napictl.state.transaction import Deadline, Transaction
from napictl.state.wanted import State

HISTORY = 100
_STATE, _DEADLINE, _ORIGINALS = "intent.json", "pending.json", "originals.json"
_OPEN, _FINISHED, _UNDONE = "open", "json", "undone"
_ROUNDED = "rounded.json"

T = TypeVar("T")


class Damaged(Failure):
    """One of the journal's files can't be parsed."""

    def __init__(self, folder: Folder, name: str) -> None:
        hint = "'napictl undo --discard' drops that file, and what it recorded"
        super().__init__(f"{folder.folder / name} is damaged", hint)
        self.name = name


class Journal(Folder):
    """The journal's files. Reading them needs neither the lock nor privilege."""

    def stored_state(self) -> State:
        """Return the state as stored, which may include transactions that are not in force."""
        return self._load(_STATE, formats.state_from_document) or State()

    def state(self) -> State:
        """Return the wanted state, without the newest transactions if open, undone or overdue."""
        state, deadline = self.stored_state(), self.deadline()
        for number, phase in reversed(self._phases_by_id().items()):
            if number <= state.transaction:
                overdue = deadline and not deadline.remaining_ns and number >= deadline.transaction
                if phase == _FINISHED and not overdue:
                    break
                if transaction := self._transaction(number, phase):
                    state = transaction.taken_back(state)
        return state

    def save_state(self, state: State) -> None:
        """Store the state, and delete the files of undone transactions."""
        self._save(_STATE, formats.state_to_document(state))
        for number, phase in self._phases_by_id().items():
            if phase == _UNDONE:
                self.remove(_file(number, phase))

    def stamp(self) -> object:
        """Return a value that changes whenever the wanted state may have. It is cheap to poll."""
        marks: list[object] = []
        for name in (_STATE, "transactions"):
            with suppress(OSError):
                file = os.stat(f"{self.folder}/{name}")
                marks.append((file.st_ino, file.st_mtime_ns))
        with suppress(Failure):
            marks.append((deadline := self.deadline()) and not deadline.remaining_ns)
        return marks

    def touch(self) -> None:
        """Change the stamp, so that the daemon looks at the wanted state again."""
        with suppress(OSError):
            os.utime(self.folder / _STATE)

    def numbers(self) -> list[int]:
        """List the ids of the transactions on the stack, oldest first."""
        return [number for number, phase in self._phases_by_id().items() if phase != _UNDONE]

    def transactions(self, since: int = 0) -> list[Transaction]:
        """List the transactions on the stack from id `since` on, oldest first."""
        phases = ((n, p) for n, p in self._phases_by_id().items() if n >= since and p != _UNDONE)
        return [transaction for pair in phases if (transaction := self._transaction(*pair))]

    def unfinished(self, locked_by_us: bool = False) -> list[Transaction]:
        """List the transactions that were interrupted or not wholly undone, newest first.

        One is left out if later transactions have set all of its settings anew.
        """
        first = next(
            (number for number, phase in self._phases_by_id().items() if phase == _OPEN), None
        )
        stack = self.transactions(first) if first else []
        if stack and not stack[-1].finished and not locked_by_us and self.is_locked():
            stack.pop()  # it may be under way
        found, fixed = [], set[Topic]()
        for transaction in reversed(stack):
            topics = set(map(topic, writes_among(transaction.records)))
            if transaction.finished:
                fixed.update(transaction.fixes)
            elif topics - fixed:
                found.append(transaction)
        return found

    def unfinished_complaints(self, locked_by_us: bool = False) -> list[Failure]:
        """Describe each unfinished transaction, with the step that resolves it."""
        complaints = []
        for transaction in self.unfinished(locked_by_us):
            hint = f"'{UNDO}' takes it back"
            if (depth := sum(number >= transaction.id for number in self.numbers())) > 1:
                hint = f"run it again, or reset its devices, or run '{UNDO}' {depth} times"
            message = f"'{transaction.command}' was interrupted or not wholly undone"
            complaints.append(Failure(message, hint))
        return complaints

    def begin(self, transaction: Transaction) -> None:
        """Store a transaction as open. Calling it again updates the stored copy."""
        if _UNDONE in self._phases_by_id().values():  # it may reuse an undone one's id
            self.save_state(transaction.before)
        self._save(_file(transaction.id, _OPEN), formats.transaction_to_document(transaction))

    def finish(self, number: int) -> None:
        """Commit a transaction, and drop the oldest ones beyond HISTORY."""
        self._set_phase(number, _FINISHED)
        with suppress(Failure):  # it is committed, whatever becomes of the oldest
            if (old := self.numbers()[:-HISTORY]) and not self.deadline():
                reported = {transaction.id for transaction in self.unfinished(locked_by_us=True)}
                for number in (number for number in old if number not in reported):
                    self.remove(_file(number, self._phases_by_id()[number]))

    def reopen(self, number: int) -> None:
        """Mark a transaction as unfinished again."""
        self._set_phase(number, _OPEN)

    def pop(self, numbers: Iterable[int], state: State) -> None:
        """Mark transactions as undone, and store the state without them.

        This needs no free space: until `state` can be stored, readers work it out.
        """
        for number in numbers:
            self._set_phase(number, _UNDONE)
        with suppress(CannotStore):
            self.save_state(state)

    def deadline(self) -> Deadline | None:
        return self._load(
            _DEADLINE, lambda d: Deadline(*(d[k] for k in Deadline._fields if k in d))
        )

    def save_deadline(self, deadline: Deadline | None) -> None:
        if deadline is None:
            self.remove(_DEADLINE)
        else:
            self._save(_DEADLINE, deadline._asdict())

    def originals(self) -> list[Wanted]:
        """List the values from before napictl first changed them."""
        return self._load(_ORIGINALS, formats.originals_from_document) or []

    def save_originals(self, originals: Iterable[Wanted]) -> None:
        self._save(_ORIGINALS, {"originals": formats.wanted_to_list(originals)})

    def rounded(self) -> Rounded:
        """Return the values that drivers rounded requests to.

        A damaged file counts as empty, which costs only one more write of each value.
        """

        def convert(document: formats.StoredDocument) -> Rounded:
            return {
                (parse_key(key), name, asked): got for key, name, asked, got in document["rounded"]
            }

        with suppress(Failure):
            return self._load(_ROUNDED, convert) or {}
        return {}

    def save_rounded(self, rounded: Rounded) -> None:
        self._save(
            _ROUNDED, {"rounded": [(str(key), *rest, got) for (key, *rest), got in rounded.items()]}
        )

    def damaged_files(self) -> list[str]:
        names = []
        for read in (self.deadline, self.originals, self.state, self.transactions):
            try:
                read()
            except Damaged as error:
                names.append(error.name)
        return list(dict.fromkeys(names))

    def _phases_by_id(self) -> dict[int, str]:
        try:
            files = [name.partition(".") for name in os.listdir(self.folder / "transactions")]
        except OSError:
            return {}
        phases = (_OPEN, _FINISHED, _UNDONE)
        return dict(
            sorted((int(n), phase) for n, _, phase in files if n.isdigit() and phase in phases)
        )

    def _set_phase(self, number: int, phase: str) -> None:
        if (present := self._phases_by_id().get(number)) not in (None, phase):
            with self.storing():
                (self.folder / _file(number, present)).replace(self.folder / _file(number, phase))

    def _transaction(self, number: int, phase: str) -> Transaction | None:
        return self._load(
            _file(number, phase), lambda d: formats.transaction_from_document(d, phase == _FINISHED)
        )

    def _load(self, name: str, convert: Callable[[formats.StoredDocument], T]) -> T | None:
        """Read and convert one of the journal's files; None if it is missing."""
        path = self.folder / name
        try:
            document = json.loads(path.read_bytes())
            if document["version"] > formats.VERSION:
                raise Failure(f"{path} was written by a newer napictl", "use that one, or reboot")
            return convert(document)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Failure(f"cannot read {path}: {error.strerror}", "run napictl as root") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(self, name) from None

    def _save(self, name: str, document: formats.StoredDocument) -> None:
        document = {"version": formats.VERSION, **document}
        self.replace(name, json.dumps(document, separators=(",", ":")))


def _file(number: int, phase: str | None) -> str:
    return f"transactions/{number}.{phase}"
