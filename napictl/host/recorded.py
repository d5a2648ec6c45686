"""A host read from a snapshot."""

import json
import posixpath
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, BinaryIO, Self

from napictl.core.errors import BadInput, Failure, quoted
from napictl.host import attributes
from napictl.host.base import Entry, Host

VERSION = 1
MAX_BYTES = 64 << 20
MAX_DEPTH = 16
_MAX_PATH = 4096
_HINT = "record one with 'napictl snapshot > FILE'"

# The type of each attribute that discovery reads; a final ! marks those that must be there.
_ENTRIES: dict[str, dict[str, type]] = {
    "link": {"ifindex!": int, "name!": str, "up": bool, "kind": str, "perm-address": str}
    | {"master": int, "link": int, "alt-ifnames": list},
    "napi": {"id!": int, "ifindex!": int, "irq": int, "pid": int}
    | dict.fromkeys(attributes.NAPI_SETTINGS.values(), int),
    "queue": {"id!": int, "ifindex!": int, "type!": str, "napi-id": int},
    "napi-set-policy": {"name!": str, "max": int},
    "channels": {"ifindex!": int} | dict.fromkeys(attributes.CHANNELS.values(), int),
    "rings": {"ifindex!": int} | dict.fromkeys(attributes.RINGS.values(), int),
    "coalesce": {"ifindex!": int}
    | dict.fromkeys((attributes.COALESCE | attributes.COALESCE_SWITCHES).values(), int),
    "features": {"ifindex!": int, "hw": list, "wanted": list, "active": list},
    "tunnel": {"ifindex!": int, "encap-type": str, "encap-sport": int, "encap-dport": int}
    | {"port-low": int, "port-high": int, "collect-metadata": bool}
    | {"foreign": bool, "denied": bool},
    "routes": {"type": str, "oif": int, "ip-version": int, "peers": int},
    "flow-hash": {"ifindex!": int, "udp4": int, "udp6": int},
    "rss": {"ifindex!": int, "queues!": int, "table!": str},
    "flow-table": {"ifindex!": int, "size!": int},
    "flow-rule": {"ifindex!": int, "location!": int, "own!": bool}
    | {"queue": int, "flow": str, "port": int},
    "services": {"name!": str, "pid": int, "napictl-policy": bool},
    "processes": {"pid!": int, "started!": int, "name!": str},
    "epolls": {"fd!": int, "file!": int}
    | {"prefer-busy-poll!": int, "busy-poll-usecs!": int, "busy-poll-budget!": int},
}
_TYPE_NAMES = {
    int: "a whole number of 0 or more",
    str: "a string",
    bool: "true or false",
    list: "a list of strings",
}


class RecordedHost(Host):
    """A host that answers from a snapshot, and can't be changed."""

    namespace = "snapshot"
    is_snapshot = True

    def __init__(self, document: Any) -> None:
        """Check and index a snapshot. Raises ValueError with the first thing that is wrong."""
        _check_document(document)
        self._files = _paths(document, "files")
        self._symlinks = _paths(document, "symlinks")
        self._modes = {path: int(mode, 8) for path, mode in _paths(document, "modes").items()}
        self._services = _entries("services", document.get("services"))
        self._processes = _entries("processes", document.get("processes"))
        self._netlink: dict[str, dict[int | None, list[Entry]]] = {}
        for kind, listed in _object(document, "netlink").items():
            if (entries := _entries(kind, listed)) is not None:
                by_device = self._netlink[kind] = {None: entries}
                for entry in entries:
                    if isinstance(entry.get("ifindex"), int):
                        by_device.setdefault(entry["ifindex"], []).append(entry)
        self._children: dict[str, set[str]] = defaultdict(set)
        for path in (*self._files, *self._symlinks):
            self._imply_folders(path)

    @classmethod
    def load(cls, path: str) -> Self:
        """Read a snapshot from a file, or from standard input for "-"."""
        try:
            if path == "-":
                return cls(_decode(sys.stdin.buffer))
            with open(path, "rb") as file:
                return cls(_decode(file))
        except OSError as error:
            raise BadInput(f"cannot read the snapshot {path}: {error.strerror}", _HINT) from None
        except ValueError as error:
            raise BadInput(f"{path} is no usable snapshot: {error}", _HINT) from None
        except MemoryError:
            message = f"cannot read the snapshot {path}: out of memory"
            raise Failure(message, "give napictl more; see 'ulimit -a'") from None

    def _imply_folders(self, path: str) -> None:
        """Enter a path in the listing of each folder above it."""
        folder, name = posixpath.split(path)
        while name and name not in self._children[folder]:
            self._children[folder].add(name)
            folder, name = posixpath.split(folder)

    def _real(self, path: str) -> str:
        """Return a path with the symlinks in it followed."""
        if path in self._files or path in self._children:
            return path
        real = ""
        for part in path.split("/")[1:]:
            real = self.follow(f"{real}/{part}") or f"{real}/{part}"
        return real

    def read(self, path: str) -> str | None:
        return self._files.get(self._real(path))

    def listdir(self, path: str) -> list[str]:
        return sorted(self._children.get(self._real(path), ()))

    def readlink(self, path: str) -> str | None:
        return self._symlinks.get(path)

    def mode(self, path: str) -> int | None:
        return self._modes.get(path)

    def netlink(self, kind: str, ifindex: int | None = None) -> list[Entry] | None:
        return self._netlink[kind].get(ifindex, []) if kind in self._netlink else None

    def services(self) -> list[Entry] | None:
        return self._services

    def processes(self, pids: Sequence[int]) -> list[Entry] | None:
        return self._processes and [entry for entry in self._processes if entry["pid"] in pids]


def _decode(file: BinaryIO) -> Any:
    data = bytearray()
    while chunk := file.read(1 << 20):  # one read would reserve MAX_BYTES, however small the file
        data += chunk
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise ValueError(f"it is not JSON ({str(error).partition(';')[0]})") from None


def _check_document(document: Any) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
    if not isinstance(document, dict) or type(document.get("version")) is not int:
        raise ValueError('it is not an object with a "version" number')
    if document["version"] != VERSION:
        raise ValueError(f"it has version {document['version']}; this napictl reads {VERSION}")
    if "devices" in document and "files" not in document:
        raise ValueError("it is the output of 'napictl show --json'")


def _object(document: Entry, key: str) -> Entry:
    value = document.get(key)
    if not isinstance(value, dict | None):
        raise ValueError(f'"{key}" is not an object')
    return value or {}


def _paths(document: Entry, key: str) -> dict[str, str]:
    paths = {path: text for path, text in _object(document, key).items() if text is not None}
    for path, text in paths.items():
        if not path.startswith("/") or len(path) > _MAX_PATH:
            raise ValueError(f'{quoted(path)} in "{key}" is not an absolute path')
        if not isinstance(text, str) or (key != "files" and len(text) > _MAX_PATH):
            raise ValueError(f'the value of {quoted(path)} in "{key}" is not a fitting string')
    return paths


def _entries(kind: str, listed: Any) -> list[Entry] | None:
    """Check a snapshot's list of one kind of entries, and return it without null values."""
    if listed is None:
        return None
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise ValueError(f"{quoted(kind)} is not a list of objects")
    entries = [{k: v for k, v in entry.items() if v is not None} for entry in listed]
    for number, entry in enumerate(entries, 1):
        if kind == "napi":
            _number_threaded(entry)
        if kind == "processes":
            entry["epolls"] = _entries("epolls", entry.get("epolls", []))
        if kind == "tunnel" and "routes" in entry:
            entry["routes"] = _entries("routes", entry["routes"])
        for marked, expected in _ENTRIES.get(kind, {}).items():
            key = marked.rstrip("!")
            if (key in entry or key != marked) and not _is_a(entry.get(key), expected):
                raise ValueError(f'"{key}" of {kind} entry {number} is not {_TYPE_NAMES[expected]}')
    return entries


def _number_threaded(entry: Entry) -> None:
    """Turn a NAPI's `threaded` into a number, if it is a name from the kernel's spec."""
    names = ("disabled", "enabled", "busy-poll")
    if entry.get("threaded") in names:
        entry["threaded"] = names.index(entry["threaded"])


def _is_a(value: Any, expected: type) -> bool:
    if type(value) is not expected:
        return False
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return not isinstance(value, int) or 0 <= value < 2**64
