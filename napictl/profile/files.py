"""Finding profiles by sysctl.d's rules, and reading their TOML within limits."""

import codecs
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from napictl.core.errors import BadInput, Unreadable
from napictl.profile.model import ProfileFile

FOLDERS = ("/etc/napictl.d", "/run/napictl.d", "/usr/lib/napictl.d")
MAX_BYTES = 1 << 20
MAX_DEPTH = 16
NAMING = "to make it a profile, give it a name that ends in .toml"

# Hidden files, notes, and the copies that editors, package managers and Ansible leave.
_NOT_MEANT_AS_PROFILE = (
    r"^[.#]|^README|~$|\.(bak|old|orig|save|off|disabled|(dpkg-|ucf-|rpm|pac)[a-z]+)$"
)
_STRING_OR_COMMENT = r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#[^\n]*"""


def profile_paths(folders: Sequence[str], staged: str | None = None) -> list[str]:
    """List the profiles in these folders, sorted by file name.

    Of files with the same name, the first folder's wins; if that is a link to /dev/null, none is
    read. A staged file counts as if it were in the first folder.
    """
    chosen: dict[str, str] = {}
    if staged is not None:
        if not _is_profile_name(os.path.basename(staged)):
            raise BadInput(f"the profile folders would ignore {staged}", "name it NAME.toml")
        chosen[os.path.basename(staged)] = staged
    for name, path in _entries(folders):
        if _is_profile_name(name):
            chosen.setdefault(name, path)
    paths = [chosen[name] for name in sorted(chosen)]
    paths = [path for path in paths if os.path.realpath(path) != os.devnull]
    for path in paths:
        if not os.path.isfile(path):  # opening a FIFO would hang the boot
            raise BadInput(f"{path} is not a file, nor a link to one", "remove it")
    return paths


def ignored_paths(folders: Sequence[str]) -> list[str]:
    """List the files that are not read because of their names, but may be meant as profiles."""
    return [
        path
        for name, path in _entries(folders)
        if not _is_profile_name(name) and not re.search(_NOT_MEANT_AS_PROFILE, name)
    ]


def _entries(folders: Sequence[str]) -> Iterator[tuple[str, str]]:
    for folder in folders:
        try:
            yield from ((name, os.path.join(folder, name)) for name in sorted(os.listdir(folder)))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise _error(error, f"cannot list {folder}", "check its mode") from None


def _error(cause: OSError, what: str, hint: str) -> BadInput:
    error = Unreadable if isinstance(cause, PermissionError) else BadInput
    return error(f"{what}: {cause.strerror}", hint)


def _is_profile_name(name: str) -> bool:
    return name.endswith(".toml") and not name.startswith(".")


def read_file(path: str) -> ProfileFile:
    """Read a profile's text, with its comments removed and its line ends made uniform."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _error(error, f"cannot read {path}", "check the path") from None
    if len(data) > MAX_BYTES:
        raise BadInput(
            f"{path} is larger than {MAX_BYTES >> 20} MiB", "split it, if it is a profile"
        )
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: the text is not UTF-8", "save it as UTF-8") from None
    text = re.sub("\r\n?", "\n", text)
    return ProfileFile(path, re.sub(_STRING_OR_COMMENT, lambda m: m[0] * (m[0][0] != "#"), text))


def parse_toml(path: str, text: str) -> dict[str, Any]:
    """Parse a profile's text. A syntax error becomes BadInput, with its place and a hint."""
    _check_depth(path, text)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        found = re.fullmatch(r"(.*) \(at line ([0-9]+), column ([0-9]+)\)", str(error), re.S)
        if not found:
            raise BadInput(f"{path}: {str(error).partition(';')[0]}", "fix its TOML") from None
        line = text.split("\n")[int(found[2]) - 1]
        raise BadInput(f"{path}:{found[2]}:{found[3]}: {found[1]}", _syntax_hint(line)) from None


def _check_depth(path: str, text: str) -> None:
    """Refuse deep nesting: tomllib recurses into brackets, and is quadratic in a dotted key."""
    depth = dots = 0
    for mark in re.findall(r"[][{}.=,\n]", re.sub(_STRING_OR_COMMENT, "", text)):
        depth += (mark in "[{") - (mark in "]}")
        dots = dots + 1 if mark == "." else 0
        if max(depth, dots) > MAX_DEPTH:
            raise _too_deep(path)


def _too_deep(path: str) -> BadInput:
    return BadInput(f"{path} nests deeper than {MAX_DEPTH} levels", "see 'man napictl.conf'")


def _syntax_hint(line: str) -> str:
    """Return the likeliest fix for a line with a TOML syntax error."""
    code = line.partition("#")[0]
    if code.lstrip().startswith("```"):
        return "that line is a Markdown fence; remove it and the closing one"
    if re.search("[\u2018\u2019\u201c\u201d]", code):
        return 'that line has typographic quotes; TOML takes only plain ones (")'
    if odd := re.search(r"[^\t -~]", re.sub(_STRING_OR_COMMENT, "", line)):
        return f"that line has the character U+{ord(odd[0]):04X}; type it again"
    if re.search(r"=\s*[0-9][0-9_]*,[0-9]", code):
        return 'a comma in a number is ambiguous; write 20_000, "0.5ms", or a list in quotes'
    if re.search(r"=\s*[0-9A-Za-z]", code):
        return 'words, lists and durations need quotes, as in gro-flush-timeout = "20us"'
    return "a profile is TOML; see 'man napictl.conf'"
