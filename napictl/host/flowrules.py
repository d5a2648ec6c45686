"""A NIC's ntuple flow rules, and which of them napictl made.

A rule has no room for its owner's name. So before napictl inserts one, it claims it with an empty
file, which a full file system still takes. A rule is napictl's while it is just what a claim says.
"""

import errno
import os
import struct
from contextlib import suppress
from pathlib import Path

from napictl.host import ethtool, netns
from napictl.host.base import Entry
from napictl.host.flowhash import FLOW_TYPES, RXNFC_SIZE, ifindexes
from napictl.host.netlink import LiveNamespace

CLAIMS = Path("/run/napictl/flow-rules")

_COUNT, _GET, _LIST, _DELETE, _INSERT = range(0x2E, 0x33)
# struct ethtool_rxnfc: cmd, data; the rule's type, values, masks, action and location; rule_cnt.
_RXNFC = struct.Struct("I4xQI72s72sQI4xI")
_LOC_SPECIAL, _LOC_ANY = 1 << 31, 2**32 - 1
_FLOW_EXTENSIONS, _FLOW_RSS = 0xC0000000, 0x20000000
_FLOWS = {number: name for name, number in FLOW_TYPES.items()}


def _rxnfc(
    host: LiveNamespace,
    ifindex: int,
    command: int,
    rule: tuple[int, bytes, bytes, int] = (0, b"", b"", 0),
    location: int = 0,
    count: int = 0,
) -> bytes:
    """Make an ioctl with a struct ethtool_rxnfc, with room for `count` locations in the answer."""
    request = _RXNFC.pack(command, 0, *rule, location, count).ljust(RXNFC_SIZE + 4 * count, b"\0")
    return ethtool.ioctl(host, ifindex, request, write=command in (_DELETE, _INSERT))


def _port_field(flow: str, port: int) -> bytes:
    """Return a rule's values or masks, with nothing set but the destination port."""
    return (bytes(10 if flow.endswith("4") else 34) + port.to_bytes(2)).ljust(72, b"\0")


def _table_state(host: LiveNamespace, ifindex: int) -> tuple[int, bool, tuple[int, ...]]:
    """Return the rule table's size, whether the driver picks locations, and those in use."""
    _, flags, *_, count = _RXNFC.unpack_from(_rxnfc(host, ifindex, _COUNT))
    answer = _rxnfc(host, ifindex, _LIST, count=count + 64)  # some may come meanwhile
    _, size, *_, count = _RXNFC.unpack_from(answer)
    used = struct.unpack_from(f"{count}I", answer, _RXNFC.size)
    return size & ~_LOC_SPECIAL, bool(flags & _LOC_SPECIAL), used


def rule_tables(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the size of the rule table of each device that has one."""
    entries = []
    for index in ifindexes(host, ifindex):
        with suppress(OSError):
            size, driver_picks, _ = _table_state(host, index)
            if size or driver_picks:
                entries.append({"ifindex": index, "size": size})
    return entries


def rules(host: LiveNamespace, ifindex: int | None) -> list[Entry]:
    """List the flow rules of one device, or of all. `own` marks those that napictl made."""
    entries = []
    for index in ifindexes(host, ifindex):
        try:
            entries += _device_rules(host, index)
        except OSError as error:  # after any other error, there may be rules that we don't see
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL, errno.ENODEV):
                raise
    return entries


def _device_rules(host: LiveNamespace, ifindex: int) -> list[Entry]:
    found = []
    for location in _table_state(host, ifindex)[2]:
        try:
            found.append(_read_rule(host, ifindex, location))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):  # else it was deleted meanwhile
                raise
    claims = _claims(host, ifindex) if found else {}
    return [
        r | {"own": _claim_name(r) in claims or _claim_name(r, _LOC_ANY) in claims} for r in found
    ]


def _read_rule(host: LiveNamespace, ifindex: int, location: int) -> Entry:
    """Return the rule at a location.

    It has `flow` and `port` if it matches nothing else, and `queue` if it leads to just one.
    """
    answer = _rxnfc(host, ifindex, _GET, location=location)
    _, _, flow_type, values, masks, action, _, _ = _RXNFC.unpack_from(answer)
    rule: Entry = {"ifindex": ifindex, "location": location}
    if action < 2**32 and not flow_type & _FLOW_RSS:
        rule["queue"] = action
    flow = _FLOWS.get(flow_type & ~(_FLOW_EXTENSIONS | _FLOW_RSS))
    if flow and masks == _port_field(flow, 0xFFFF):
        rule |= {"flow": flow, "port": int.from_bytes(values[masks.index(0xFF) :][:2])}
    return rule


def set_rule(host: LiveNamespace, entry: Entry) -> None:
    """Delete the rule if the entry has a location, and otherwise insert it."""
    ifindex = entry["ifindex"]
    _settle_claims(host, ifindex)
    try:
        if "location" not in entry:
            _insert(host, entry)
        elif entry in rules(host, ifindex):  # else it is no longer ours
            _rxnfc(host, ifindex, _DELETE, location=entry["location"])
    finally:
        _settle_claims(host, ifindex)


def _insert(host: LiveNamespace, rule: Entry) -> None:
    """Claim a rule, insert it, and check that the driver kept it as it was given."""
    ifindex, flow = rule["ifindex"], rule["flow"]
    # Some drivers would replace the rule that has the same match.
    if any(
        (r.get("flow"), r.get("port")) == (flow, rule["port"]) for r in _device_rules(host, ifindex)
    ):
        raise OSError(errno.EEXIST, "another flow rule matches that port")
    size, driver_picks, used = _table_state(host, ifindex)
    # The last location has the lowest priority, so that an admin's rules win.
    free = (location for location in reversed(range(size)) if location not in used)
    if (location := _LOC_ANY if driver_picks else next(free, None)) is None:
        raise OSError(errno.ENOSPC, "its table of flow rules is full")
    claim = _claims_folder(host, ifindex) / _claim_name(rule, location)
    for folder in (CLAIMS, claim.parent):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
    claim.touch()
    spec = FLOW_TYPES[flow], _port_field(flow, rule["port"]), _port_field(flow, 0xFFFF)
    answer = _rxnfc(host, ifindex, _INSERT, (*spec, rule["queue"]), location)
    location = _RXNFC.unpack_from(answer)[6]
    if _claim_name(_read_rule(host, ifindex, location)) != _claim_name(
        rule, location
    ):  # it would be an orphan
        _rxnfc(host, ifindex, _DELETE, location=location)
        raise OSError(errno.EOPNOTSUPP, "the driver made another rule of it")


def _claim_name(rule: Entry, location: int | None = None) -> str:
    """Return the name of the file that claims a rule, at its own location or at the given one."""
    where = rule["location"] if location is None else location
    return f"{where}-{rule.get('flow')}-{rule.get('port')}-{rule.get('queue')}"


def _claims_folder(host: LiveNamespace, ifindex: int) -> Path:
    with host.inside():
        return CLAIMS / f"{netns.identity()}-{ifindex}"


def _claims(host: LiveNamespace, ifindex: int) -> dict[str, Path]:
    folder = _claims_folder(host, ifindex)
    try:
        return {name: folder / name for name in os.listdir(folder)}
    except FileNotFoundError:
        return {}


def _settle_claims(host: LiveNamespace, ifindex: int) -> None:
    """Rename claims to the locations that the driver picked, and delete those without a rule."""
    with suppress(OSError):
        own = [rule for rule in _device_rules(host, ifindex) if rule["own"]]
        names = {_claim_name(r, where): _claim_name(r) for r in own for where in (None, _LOC_ANY)}
        for name, path in _claims(host, ifindex).items():
            if name in names:
                path.rename(path.with_name(names[name]))
            else:
                path.unlink()
