"""Reading a NAPI's values, and which of them this kernel has."""

from napictl.core.model import Kernel, Values
from napictl.core.polling import DEFER, GRO_FLUSH, NAPI_SETTINGS, THREADED
from napictl.host.base import Entry, Host

SYSFS_FILES = {DEFER: "napi_defer_hard_irqs", GRO_FLUSH: "gro_flush_timeout", THREADED: "threaded"}


def probe_kernel(host: Host) -> Kernel:
    """Find out whether the kernel lists NAPIs, and which values it sets for each."""
    if policy := host.netlink("napi-set-policy"):
        limits = {entry["name"]: entry.get("max", 0) for entry in policy}
        busy_poll = limits.get(THREADED.name, 0) >= THREADED.to_kernel("busy-poll")
        return Kernel(True, frozenset(limits), busy_poll)
    # Without a policy to read, what napi-get reports is what napi-set takes.
    napis = host.netlink("napi")
    reported = frozenset(s.name for s in NAPI_SETTINGS for n in napis or [] if s.name in n)
    return Kernel(napis is not None, reported, None if THREADED.name in reported else False)


def read_device_wide(host: Host, path: str | None) -> Values:
    """Read the NAPI values that sysfs has for a whole device."""
    return {
        setting.name: setting.from_kernel(host.read_int(f"{path}/{file}")) if path else None
        for setting, file in SYSFS_FILES.items()
    }


def values_in(entry: Entry, device_wide: Values) -> Values:
    """Return a NAPI's values: its own, or the device's where the kernel has none for each."""
    return {
        s.name: s.from_kernel(entry[s.name]) if s.name in entry else device_wide.get(s.name)
        for s in NAPI_SETTINGS
    }
