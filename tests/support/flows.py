"""The RSS table, hash fields and flow rules of a NIC in memory."""

import errno

SIZE, MOST_RULES = 16, 8
NTUPLE = "rx-ntuple-filter"


class Flows:
    KINDS = ("rss", "flow-hash", "flow-table", "flow-rule")

    def __init__(self):
        self.table = None  # until somebody sets one
        self.fields = {"udp4": 0x30, "udp6": 0x30}
        self.ntuple = False
        self.rules = {}

    def values(self, queues):
        rules = sorted(sorted(rule.items()) for rule in self.rules.values())
        return self.entries(queues), self.table is None, dict(self.fields), self.ntuple, rules

    def entries(self, queues):
        return self.table or [n % queues for n in range(SIZE)]

    def require_within(self, queues):
        used = [*(self.table or ()), *(rule["queue"] for rule in self.rules.values())]
        if max(used, default=0) >= queues:
            raise OSError(errno.EINVAL, "Invalid argument")

    def among(self, features):
        active = features["active"] + [NTUPLE] * self.ntuple
        return {"hw": [*features["hw"], NTUPLE], "active": active}

    def set_ntuple(self, on):
        """As ixgbe does."""
        self.ntuple, self.rules, self.table = on, {}, None

    def read(self, kind, queues):
        return {
            "rss": [{"queues": queues, "table": " ".join(map(str, self.entries(queues)))}],
            "flow-hash": [self.fields],
            "flow-table": [{"size": MOST_RULES}],
            "flow-rule": [rule | {"location": place} for place, rule in self.rules.items()],
        }[kind]

    def write(self, kind, entry, queues):
        entry = {key: value for key, value in entry.items() if key != "ifindex"}
        if kind == "rss":
            self.table = list(map(int, entry["table"].split())) or None
        elif kind == "flow-hash":
            self.fields |= entry
        elif "location" in entry:
            del self.rules[entry["location"]]
        else:
            assert self.ntuple
            self.rules[max(set(range(MOST_RULES)) - set(self.rules))] = entry | {"own": True}
        self.require_within(queues)
