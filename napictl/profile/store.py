"""Writing profiles atomically, and taking them back unless somebody has edited them."""

import os
from collections.abc import Iterable
from pathlib import Path

from napictl.core.errors import Failure
from napictl.profile.model import SavedFile


def present_text(path: str) -> str | None:
    """Return a file's text, or None if there is no file.

    An unreadable or special file gives a NUL, which equals no text that napictl writes.
    """
    if not os.path.lexists(path):
        return None
    try:
        if not os.path.isfile(path):  # opening a FIFO would block
            return "\0"
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return "\0"


def store(path: str, text: str | None) -> None:
    """Replace a file's text atomically, or remove the file if `text` is None."""
    import tempfile

    real = Path(os.path.realpath(path))
    try:
        if text is None:
            real.unlink()
            return
        real.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".napictl-", dir=real.parent) as folder:
            with (draft := Path(folder, "draft")).open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
    except OSError as error:
        hint = "make room for it, on a file system that is writable"
        raise Failure(f"cannot write {path}: {error.strerror}", hint) from None


def take_back_files(files: Iterable[SavedFile]) -> list[tuple[str, str]]:
    """Restore or remove the profiles that a command wrote, unless they were edited since.

    Return the notices to print, as pairs of level and message.
    """
    notices = []
    for path, old, new in files:
        if (text := present_text(path)) == new:
            try:
                store(path, old)
                notices.append(("note", f"{'removed' if old is None else 'restored'} {path}"))
            except Failure as error:
                notices.append(("warning", f"{error.message}; remove it before the next boot"))
        elif text not in (old, None):
            notices.append(("warning", f"{path} was edited since, so it stays and may come back"))
    return notices
