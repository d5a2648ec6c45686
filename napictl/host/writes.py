"""Writes to the kernel's files and over netlink. Errors are OSError."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from napictl.host import ethtool, flowhash, flowrules, netdev
from napictl.host.base import Entry, Host
from napictl.host.netlink import LiveNamespace

# By the name that the entries have when they are read.
SETTERS: dict[str, Callable[[LiveNamespace, Entry], None]] = {
    "napi": netdev.set_napi,
    "channels": ethtool.CHANNELS.write,
    "rings": ethtool.RINGS.write,
    "coalesce": ethtool.COALESCE.write,
    "features": ethtool.set_features,
    "flow-hash": flowhash.set_flow_hashes,
    "rss": flowhash.set_table,
    "flow-rule": flowrules.set_rule,
}


def write_file(
    host: Host, locate: Callable[[str], str], path: str, text: str, ifindex: int | None
) -> None:
    """Write a line to an existing file. With `ifindex`, the path is in that device's folder."""
    with (
        _device_folder(host, locate, ifindex) if ifindex else nullcontext() as folder,
        open(os.open(path, os.O_WRONLY, dir_fd=folder), "wb", buffering=0) as file,
    ):
        file.write(f"{text}\n".encode())


@contextmanager
def _device_folder(host: Host, locate: Callable[[str], str], ifindex: int) -> Iterator[int]:
    """Open a device's sysfs folder by ifindex, as udev may rename it at any time."""
    for _ in range(3):
        for link in host.netlink("link", ifindex) or []:
            try:
                folder = os.open(locate(f"/sys/class/net/{link['name']}"), os.O_DIRECTORY)
            except FileNotFoundError:
                continue
            try:
                with open(os.open("ifindex", os.O_RDONLY, dir_fd=folder)) as file:
                    is_ours = int(file.read()) == ifindex
                if is_ours:
                    yield folder
                    return
            finally:
                os.close(folder)
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))
