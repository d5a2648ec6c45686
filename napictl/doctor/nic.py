"""Checks of the driver's own settings: rings, offloads and coalescing."""

from collections.abc import Iterator

from napictl.core.commands import chain, ip_link_set, napictl
from napictl.core.model import Device
from napictl.core.settings import Setting, Value
from napictl.core.units import counted
from napictl.discover.survey import Survey
from napictl.doctor.facts import Facts
from napictl.doctor.finding import Finding
from napictl.kinds.channels import CHANNELS
from napictl.kinds.coalescing import TX_FRAMES
from napictl.kinds.features import LRO
from napictl.kinds.rings import RX_RING, Rings
from napictl.nic.channels import most_channels
from napictl.nic.drivers import lookup

# Drivers choose among these for a packet that found no descriptor, and some fill in two.
_OVERRUNS = ("rx_missed_errors", "rx_over_errors", "rx_fifo_errors")
_SERIOUS_SHARE, _SERIOUS_COUNT = 0.01, 1000


def driver_settings(facts: Facts) -> Iterator[Finding]:
    """Report LRO that hides NAPI ids, TX interrupts that deferral misses, and full rings."""
    survey = facts.survey
    polling = bool(facts.busy_poll_sysctl) or any(map(facts.polls, facts.workers))
    for device in facts.devices:
        if lookup(device.driver).lro_hides_napi_id and _value(survey, device, LRO) == "on":
            yield _lro(device, polling)
        deferring = lookup(device.driver).tx_napis_never_defer and any(
            n.defers for n in device.napis
        )
        if deferring and _value(survey, device, TX_FRAMES):
            yield _tx_interrupts(device)
        yield from _overruns(survey, device)


def _value(survey: Survey, device: Device, setting: Setting) -> Value | None:
    return next((place.value for place in survey.places(device, setting.name)), None)


def _lro(device: Device, polling: bool) -> Finding:
    """Report that LRO hides NAPI ids, as the driver then skips GRO, which is what sets them."""
    matters = any(napi.suspend_timeout or (polling and napi.defers) for napi in device.napis)
    return Finding(
        "lro-hides-napi",
        "warning" if matters else "info",
        device.name,
        f"with LRO on, {device.driver} gives sockets no NAPI id, so no program can busy-poll it "
        "or suspend its IRQs",
        napictl("set", device.name, lro="off"),
    )


def _tx_interrupts(device: Device) -> Finding:
    down, up = (ip_link_set(device.name, state) for state in ("down", "up"))
    return Finding(
        "virtio-tx-interrupts",
        "info",
        device.name,
        f"{device.driver} completes TX in NAPIs that never defer, so sending still interrupts. "
        "The fix takes the link down, which drops its routes: run it from the console",
        chain([down, napictl("set", device.name, tx_frames=0), up]),
    )


def _overruns(survey: Survey, device: Device) -> Iterator[Finding]:
    """Report packets that the NIC dropped because an RX ring was full."""

    def counter(name: str) -> int:
        return survey.host.read_int(f"{device.path}/statistics/{name}") or 0

    dropped = max(map(counter, _OVERRUNS)) if device.path else 0
    if not dropped or not isinstance(size := _value(survey, device, RX_RING), int):
        return
    most, fixed = Rings().limit(survey.host, device, RX_RING.name)
    channels = min(most_channels(survey.host, device), len(survey.cpus.online or ()))
    can_grow = not fixed and 0 < size * 1.1 < (most or 0)  # drivers round the maximum down
    fix, outlook = None, f"and can't grow; '{napictl('top')}' shows whether a queue is overloaded"
    if can_grow or channels > len(device.rx):
        more = {RX_RING.name: "max"} if can_grow else {CHANNELS.name: str(channels)}
        fix, outlook = napictl("set", device.name, **more), "and the fix resets the NIC"
    share = dropped / (dropped + counter("rx_packets"))
    yield Finding(
        "ring-overruns",
        "warning" if can_grow and share >= _SERIOUS_SHARE and dropped >= _SERIOUS_COUNT else "info",
        device.name,
        f"since its driver was loaded, the NIC had no room for {counted(dropped, 'packet')} "
        f"({share:.2%}); its RX rings hold {size}, {outlook}",
        fix,
    )
