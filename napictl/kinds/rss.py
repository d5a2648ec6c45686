"""The queues over which RSS spreads flows. Dedicated queues are always left out."""

import errno
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from napictl.core.changes import Address, Change, Wanted, topic, winners
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure
from napictl.core.keys import (
    EVERY_SLOT,
)
from napictl.core.model import Device, Subject
from napictl.core.plan import Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds import rss_table
from napictl.kinds.base import DeviceKind, Section, View
from napictl.kinds.channels import CHANNELS
from napictl.kinds.rss_table import DEFAULT, Table, spread

RSS_QUEUES = Setting(
    "rss-queues",
    "The queues over which RSS spreads flows.",
    syntax="list",
    parser=rss_table.parse,
    words=(DEFAULT,),
)
TABLE_SIZE = Setting("rss-table-size")
GROUP = "rss"


class Rss(NamedTuple):
    ifindex: int
    queues: int
    table: Table

    @property
    def text(self) -> str:
        return rss_table.to_text(self.table, self.queues)

    def shared(self, queues: int, dedicated: Collection[int]) -> Table:
        """The table that uses all of so many queues, but for the dedicated ones."""
        return spread((q for q in range(queues) if q not in dedicated), len(self.table))

    def is_plain(self, dedicated: Collection[int]) -> bool:
        """Whether nobody has narrowed it, so that it should follow the queues that are free."""
        return self.table in (self.shared(self.queues, ()), self.shared(self.queues, dedicated))

    def write(self, host: Host, table: Table) -> None:
        entries = () if table == self.shared(self.queues, ()) else table
        host.netlink_set("rss", {"ifindex": self.ifindex, "table": " ".join(map(str, entries))})


def read_rss(host: Host, ifindex: int | None) -> Rss | None:
    for entry in (ifindex and host.netlink("rss", ifindex)) or ():
        if table := tuple(map(int, re.findall("[0-9]{1,5}", entry["table"]))):
            return Rss(entry["ifindex"], min(entry["queues"], CHANNELS.maximum), table)
    return None


def require_rss(host: Host, ifindex: int | None) -> Rss:
    if rss := read_rss(host, ifindex):
        return rss
    raise OSError(errno.ENODEV, "its RSS table cannot be read")


def is_virtio(host: Host, ifindex: int) -> bool:
    name = host.entry("link", ifindex).get("name")
    return (host.readlink(f"/sys/class/net/{name}/device/driver") or "").endswith("/virtio_net")


def dedicated_queues(host: Host, ifindex: int | None) -> set[int]:
    rules = host.netlink("flow-rule", ifindex) or ()
    return {rule["queue"] for rule in rules if rule.get("own") and "queue" in rule}


def wanted_of(plan: Plan, subject: Subject, setting: str) -> list[Wanted]:
    return [w for w in plan.ranked() if topic(w) == (subject.key, setting)]


def rx_count(channels: Value | None) -> int:
    return int(str(channels).partition("/")[0])


def plan_table(plan: Plan, view: View, device: Subject, dedicated: Collection[int]) -> bool:
    """Plan the table that goes with these dedicated queues. False if there can be none."""
    assert isinstance(device, Device)
    if not (rss := read_rss(view.host, device.ifindex)):
        return False
    count = rss.queues
    for place, item in _winners(plan, view, device, CHANNELS):
        count = count if item.value == place else rx_count(item.value)
    table, origin = rss.table, None
    if asked := _winners(plan, view, device, RSS_QUEUES):
        [(_, item)] = asked
        table, origin = rss_table.from_text(str(item.value), count, len(table)), item.origin
        if item.value != DEFAULT and (both := format_list(set(table) & set(dedicated))):
            plan.note(f"{device.name}: RSS leaves out queue {both}, as it is dedicated")
    elif rss.is_plain(dedicated_queues(view.host, device.ifindex)):
        table = rss.shared(count, ())
    if absent := format_list(queue for queue in table if queue >= count):
        if not asked:
            return True  # the change of channels adapts this table, or is refused
        error = Failure(
            f"{device.name} has no RX queue {absent} for RSS", f"it has {format_list(range(count))}"
        )
        if count < rss.queues:
            error = _in_the_way(device.name, table, count)
        plan.obstacles.append(Obstacle(device.key, error, pending=True))
        return False
    if not (table := rss_table.without(table, dedicated)):
        message = f"{device.name}: RSS would have no queue left for all other traffic"
        hint = "leave a queue without ports, and have it in rss-queues"
        plan.block(device, message, hint, pending=True)
        return False
    if (new := rss_table.to_text(table, count)) != rss.text:
        where = EVERY_SLOT, Address(device.ifindex)
        plan.changes.append(
            Change(device.key, device.name, RSS_QUEUES.name, *where, rss.text, new, origin)
        )
    return True


def _winners(
    plan: Plan, view: View, device: Device, setting: Setting
) -> list[tuple[Value | None, Wanted]]:
    wanted = wanted_of(plan, device, setting.name)
    places = view.places(device, setting.name) if wanted else []
    return [(place.value, item) for place, item in winners(places, wanted)]


class RssQueues(DeviceKind):
    settings = (RSS_QUEUES,)
    group = GROUP
    stage = 2  # after ntuple, at which ixgbe resets the table
    kept_after_undo = False

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        rss = read_rss(host, device.ifindex)
        return rss and rss.text

    def review(self, plan: Plan, view: View, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        if not wanted_of(plan, subject, "ports"):  # else that kind plans both
            plan_table(plan, view, subject, dedicated_queues(view.host, subject.ifindex))

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        rss, text = require_rss(host, address.ifindex), str(values[RSS_QUEUES.name])
        rss.write(host, rss_table.from_text(text, rss.queues, len(rss.table)))

    def wiped_by(self, view: View, subject: Subject, changes: list[Change]) -> list[Address]:
        return [change.address for change in changes if change.setting == "ntuple"]

    def describe(self, view: View, device: Device) -> dict[Setting, Value | None]:
        rss = read_rss(view.host, device.ifindex)
        return {RSS_QUEUES: rss and rss.text, TABLE_SIZE: rss and len(rss.table)}

    def export(self, section: Section, view: View, device: Device) -> None:
        if rss := read_rss(view.host, device.ifindex):
            section.keys[RSS_QUEUES.name] = rss.text

    def advise(self, plan: Plan, view: View) -> None:
        for change in (change for change in plan.changes if change.setting == CHANNELS.name):
            rss = read_rss(view.host, change.address.ifindex)
            if rss and not _is_replaced(change, plan.changes):
                count, dedicated = rx_count(change.new), dedicated_queues(view.host, rss.ifindex)
                if not rss.is_plain(dedicated) and max(rss.table) >= count:
                    # Only the kernel knows whether it was set, or is the driver's own.
                    error = _in_the_way(change.name, rss.table, count)
                    plan.warn(f"{error.message}, so the kernel may refuse")
                elif rss.is_plain(dedicated) and not rss.shared(count, dedicated):
                    plan.block(
                        plan.subjects[change.subject],
                        f"{change.name}: all of {count} channels would be dedicated, "
                        "and RSS would have no queue left",
                        "keep more channels, or first free a queue with --ports none",
                    )

    @contextmanager
    def around_reset(self, view: View, change: Change, coming: Sequence[Change]) -> Iterator[None]:
        """The kernel takes away no queue that a table which was set still uses."""
        host = view.host
        if change.setting != CHANNELS.name or not (rss := read_rss(host, change.address.ifindex)):
            yield
            return
        count, dedicated = rx_count(change.new), dedicated_queues(host, rss.ifindex)
        follows = rss.is_plain(dedicated) or _is_replaced(change, coming)
        blocking = max(rss.table) >= count
        table = rss.shared(count, dedicated) or rss.shared(count, ())
        if follows and blocking:
            rss.write(host, rss.table if rss.text == DEFAULT else table)
        try:
            yield
        except OSError as error:
            if blocking and not follows and error.errno == errno.EINVAL:
                raise _in_the_way(change.name, rss.table, count) from None
            raise
        if not (after := read_rss(host, rss.ifindex)):
            return
        # igb and i40e don't spread it again, and no driver does once it was set. virtio_net then
        # keeps the table, but QEMU stops using it.
        if follows or after.text == DEFAULT or is_virtio(host, after.ifindex):
            try:
                after.write(host, after.shared(after.queues, dedicated) if follows else after.table)
            except OSError as error:
                if error.errno != errno.EINVAL:  # ixgbe has more queues than RSS can use
                    raise


def _is_replaced(channels: Change, coming: Sequence[Change]) -> bool:
    return (channels.subject, RSS_QUEUES.name) in map(topic, coming)


def _in_the_way(name: str, table: Table, count: int) -> Failure:
    lost = format_list(queue for queue in table if queue >= count)
    return Failure(
        f"{name}: RSS uses queue {lost}, which {count} channels would remove",
        f"set rss-queues along with channels, to {DEFAULT} or to queues that stay",
    )
