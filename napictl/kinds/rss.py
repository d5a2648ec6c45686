"""The queues over which RSS spreads flows. Dedicated queues are always left out."""

import errno
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from napictl.core.changes import Address, Change, Wanted, topic, winners
from napictl.core.cpuset import format_list
from napictl.core.errors import Failure
from napictl.core.keys import EVERY_SLOT
from napictl.core.model import Device, Subject
from napictl.core.plan import Obstacle, Plan
from napictl.core.settings import Setting, Value
from napictl.host.base import Host
from napictl.kinds import rss_table
from napictl.kinds.base import Description, HostView
from napictl.kinds.channels import CHANNELS
from napictl.kinds.hooks import ResetAware
from napictl.kinds.rss_table import DEFAULT, RssTable, spread
from napictl.kinds.scopes import DeviceKind
from napictl.nic.drivers import lookup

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
    """A device's RSS table, and its number of RX queues."""

    ifindex: int
    queues: int
    table: RssTable

    @property
    def text(self) -> str:
        """The table as a value of rss-queues."""
        return rss_table.to_text(self.table, self.queues)

    def shared(self, queues: int, dedicated: Collection[int]) -> RssTable:
        """Return the table that spreads flows over so many queues, but for the dedicated ones."""
        return spread((q for q in range(queues) if q not in dedicated), len(self.table))

    def is_plain(self, dedicated: Collection[int]) -> bool:
        """True if nobody has narrowed the table, so that it should follow the free queues."""
        return self.table in (self.shared(self.queues, ()), self.shared(self.queues, dedicated))

    def write(self, host: Host, table: RssTable) -> None:
        """Write a table. One that equals the default is written as a return to the default."""
        entries = () if table == self.shared(self.queues, ()) else table
        host.netlink_set("rss", {"ifindex": self.ifindex, "table": " ".join(map(str, entries))})


def read_rss(host: Host, ifindex: int | None) -> Rss | None:
    """Read a device's RSS table; None if it has none."""
    for entry in (ifindex and host.netlink("rss", ifindex)) or ():
        if table := tuple(map(int, re.findall("[0-9]{1,5}", entry["table"]))):
            return Rss(entry["ifindex"], min(entry["queues"], CHANNELS.maximum), table)
    return None


def require_rss(host: Host, ifindex: int | None) -> Rss:
    """Read a device's RSS table. Raises OSError if it has none."""
    if rss := read_rss(host, ifindex):
        return rss
    raise OSError(errno.ENODEV, "its RSS table cannot be read")


def needs_table_rewrite(host: Host, rss: Rss) -> bool:
    """True if the device takes over changes to its RSS only when the table is written again."""
    from napictl.nic.links import driver_at

    return lookup(driver_at(host, rss.ifindex)).rss_needs_table_rewrite


def dedicated_queues(host: Host, ifindex: int | None) -> set[int]:
    """Return the queues to which napictl's own flow rules lead."""
    rules = host.netlink("flow-rule", ifindex) or ()
    return {rule["queue"] for rule in rules if rule.get("own") and "queue" in rule}


def wanted_of(plan: Plan, subject: Subject, setting: str) -> list[Wanted]:
    """List the plan's values for one setting of a subject, from the lowest rank."""
    return [w for w in plan.ranked() if topic(w) == (subject.key, setting)]


def rx_count(channels: Value | None) -> int:
    """Return the number of RX queues in a value of `channels`."""
    return int(str(channels).partition("/")[0])


def plan_table(plan: Plan, view: HostView, device: Subject, dedicated: Collection[int]) -> bool:
    """Plan the table that goes with these dedicated queues. Return False if there can be none."""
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
            error = _channels_refusal(device.name, table, count)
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
    plan: Plan, view: HostView, device: Device, setting: Setting
) -> list[tuple[Value | None, Wanted]]:
    """Pair each present value of a setting with the one that is wanted in its place."""
    wanted = wanted_of(plan, device, setting.name)
    places = view.places(device, setting.name) if wanted else []
    return [(place.value, item) for place, item in winners(places, wanted)]


class RssQueues(ResetAware, DeviceKind):
    """The queues in the RSS table."""

    settings = (RSS_QUEUES,)
    group = GROUP
    stage = 2  # after ntuple, at which some drivers reset the table
    kept_after_undo = False

    def get(self, host: Host, device: Device, setting: str) -> Value | None:
        rss = read_rss(host, device.ifindex)
        return rss and rss.text

    def review(self, plan: Plan, view: HostView, subject: Subject, changes: list[Change]) -> None:
        assert isinstance(subject, Device)
        if not wanted_of(plan, subject, "ports"):  # else that kind plans both
            plan_table(plan, view, subject, dedicated_queues(view.host, subject.ifindex))

    def write(self, host: Host, address: Address, values: Mapping[str, Value]) -> None:
        rss, text = require_rss(host, address.ifindex), str(values[RSS_QUEUES.name])
        rss.write(host, rss_table.from_text(text, rss.queues, len(rss.table)))

    def wiped_by(self, view: HostView, subject: Subject, changes: list[Change]) -> list[Address]:
        return [change.address for change in changes if change.setting == "ntuple"]

    def describe(self, view: HostView, device: Device) -> Description:
        rss = read_rss(view.host, device.ifindex)
        return Description({RSS_QUEUES: rss and rss.text, TABLE_SIZE: rss and len(rss.table)})

    def advise(self, plan: Plan, view: HostView) -> None:
        for change in (change for change in plan.changes if change.setting == CHANNELS.name):
            rss = read_rss(view.host, change.address.ifindex)
            if rss and not _is_replaced(change, plan.changes):
                count, dedicated = rx_count(change.new), dedicated_queues(view.host, rss.ifindex)
                if not rss.is_plain(dedicated) and max(rss.table) >= count:
                    # Only the kernel knows whether it was set, or is the driver's own.
                    error = _channels_refusal(change.name, rss.table, count)
                    plan.warn(f"{error.message}, so the kernel may refuse")
                elif rss.is_plain(dedicated) and not rss.shared(count, dedicated):
                    plan.block(
                        plan.subjects[change.subject],
                        f"{change.name}: all of {count} channels would be dedicated, "
                        "and RSS would have no queue left",
                        "keep more channels, or first free a queue with --ports none",
                    )

    @contextmanager
    def around_reset(
        self, view: HostView, change: Change, coming: Sequence[Change]
    ) -> Iterator[None]:
        """Take the table off the queues that a change of channels removes, and spread it again.

        The kernel takes away no queue that a table which was set still uses.
        """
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
                raise _channels_refusal(change.name, rss.table, count) from None
            raise
        if not (after := read_rss(host, rss.ifindex)):
            return
        # Some drivers don't spread the table over the new queues, and none does once it was set.
        if follows or after.text == DEFAULT or needs_table_rewrite(host, after):
            try:
                after.write(host, after.shared(after.queues, dedicated) if follows else after.table)
            except OSError as error:
                if error.errno != errno.EINVAL:  # a NIC may have more queues than RSS can use
                    raise


def _is_replaced(channels: Change, coming: Sequence[Change]) -> bool:
    """True if the device whose channels change is also about to get a new table."""
    return (channels.subject, RSS_QUEUES.name) in map(topic, coming)


def _channels_refusal(name: str, table: RssTable, count: int) -> Failure:
    lost = format_list(queue for queue in table if queue >= count)
    return Failure(
        f"{name}: RSS uses queue {lost}, which {count} channels would remove",
        f"set rss-queues along with channels, to {DEFAULT} or to queues that stay",
    )
