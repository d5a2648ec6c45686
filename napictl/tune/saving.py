"""The file that --output names. It is checked before the experiment, and never half written."""

import os
import tempfile
from pathlib import Path

from napictl.errors import BadInput, Failure

SIGNATURE = "# Chosen by napictl tune"


def require_writable(path: Path) -> None:
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise BadInput(f"--output: cannot create a file in {folder}", "name a writable folder")
    if os.path.exists(path) and not _is_replaceable(path):
        raise BadInput(
            f"--output: {path} exists, and is not a profile that tune wrote",
            "name another file, or remove that one",
        )


def _is_replaceable(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(SIGNATURE)) in (b"", SIGNATURE.encode())
    except OSError:
        return False


def save(path: Path, text: str) -> None:
    real = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".napictl-", dir=real.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_text(text, encoding="utf-8")
            draft.replace(real)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}", "make room for it") from None
