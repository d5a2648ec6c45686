"""Every write to the kernel, and what its errors mean."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from napictl.changes import Target
from napictl.cpuset import format_mask, read_list
from napictl.errors import Failure
from napictl.host.base import IFF_UP
from napictl.host.live import LiveHost
from napictl.settings import BY_NAME, CHANNELS, IRQ_CPUS, THREAD_CPUS, THREADED, XPS_CPUS, Value


def write(host: LiveHost, name: str, target: Target, values: Mapping[str, Value]) -> None:
    """Give one target its values. A NAPI or an epoll instance takes them all in one step."""
    try:
        _write(host, target, values)
    except OSError as error:
        raise _explain(error, name, target, values) from None


def _write(host: LiveHost, target: Target, values: Mapping[str, Value]) -> None:
    from napictl.host import channels, netdev
    from napictl.host.netlink import GENERIC

    if target.fd is not None:
        from napictl.host.epoll import set_parameters

        set_parameters(target, values)
    elif IRQ_CPUS in values:
        _write_file(f"/proc/irq/{target.irq}/smp_affinity_list", str(values[IRQ_CPUS]))
    elif THREAD_CPUS in values:
        assert target.thread
        os.sched_setaffinity(target.thread, read_list(values[THREAD_CPUS]) or ())
    elif CHANNELS in values:
        assert target.ifindex
        channels.set_channels(host.socket(GENERIC), target.ifindex, values[CHANNELS])
    elif target.napi is not None:
        numbers = {name: BY_NAME[name].to_kernel(value) for name, value in values.items()}
        netdev.set_napi(host.socket(GENERIC), target.napi, numbers)
    else:
        _write_sysfs(host, target, values)


def _write_sysfs(host: LiveHost, target: Target, values: Mapping[str, Value]) -> None:
    with _device_folder(host, target.ifindex) as folder:
        for name, value in values.items():
            if name == XPS_CPUS:
                mask = format_mask(read_list(value) or ())
                _write_file(f"queues/tx-{target.queue}/xps_cpus", mask, folder)
                continue
            setting = BY_NAME[name]
            if setting is THREADED and value == "off" and not _number("flags", folder) & IFF_UP:
                # Hangs for ever on kernels with 689883de94dd and without 8dc87fc5d6a0.
                raise OSError(errno.ENETDOWN, "turning threads off on a link that is down may hang")
            assert setting.sysfs_file
            _write_file(setting.sysfs_file, str(setting.to_kernel(value)), folder)


@contextmanager
def _device_folder(host: LiveHost, ifindex: int | None) -> Iterator[int]:
    """Open a device's sysfs folder by ifindex, as udev may rename it at any time."""
    for _ in range(3):
        for link in host.netlink("link", ifindex) or []:
            try:
                folder = os.open(host.locate(f"/sys/class/net/{link['name']}"), os.O_DIRECTORY)
            except FileNotFoundError:
                continue
            try:
                if _number("ifindex", folder) == ifindex:
                    yield folder
                    return
            finally:
                os.close(folder)
    raise OSError(errno.ENODEV, os.strerror(errno.ENODEV))


def _number(path: str, folder: int) -> int:
    with open(os.open(path, os.O_RDONLY, dir_fd=folder)) as file:
        return int(file.read(), 0)


def _write_file(path: str, text: str, folder: int | None = None) -> None:
    with open(os.open(path, os.O_WRONLY, dir_fd=folder), "wb", buffering=0) as file:
        file.write(f"{text}\n".encode())


def managed_irq(name: str, irq: int | None) -> Failure:
    return Failure(
        f"{name}: the kernel manages the affinity of IRQ {irq}, and lets nobody change it",
        f"run the workers on the CPUs that 'napictl show {name}' lists",
    )


def _explain(error: OSError, name: str, target: Target, values: Mapping[str, Value]) -> Failure:
    if IRQ_CPUS in values:
        if error.errno in (errno.EPERM, errno.EIO):
            return managed_irq(name, target.irq)
        if error.errno == errno.ENOSPC:
            return Failure(
                f"{name}: CPU {values[IRQ_CPUS]} is out of interrupt vectors, "
                f"so it cannot take IRQ {target.irq}",
                "spread the IRQs over more CPUs, or use fewer channels",
            )
    place = next(
        (f" of {label} {number}" for label, number in _places(target) if number is not None), ""
    )
    if error.errno in (errno.EPERM, errno.EACCES):
        hint = "run napictl as root, with CAP_NET_ADMIN in the initial user namespace"
    elif error.errno == errno.EROFS:
        hint = "run napictl where /sys and /proc/irq are writable, outside any container"
    elif error.errno in (errno.ENOENT, errno.ENODEV, errno.ESRCH):
        hint = "it was removed or restarted meanwhile; run the command again"
    else:
        hint = "the kernel's log (dmesg) may say more"
    return Failure(f"{name}: cannot set {', '.join(values)}{place}: {error.strerror}", hint)


def _places(target: Target) -> tuple[tuple[str, int | None], ...]:
    return (
        ("descriptor", target.fd),
        ("NAPI", target.napi),
        ("IRQ", target.irq),
        (f"{target.queue_type} queue", target.queue),
    )
