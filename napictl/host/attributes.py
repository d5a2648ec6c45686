"""The numeric attributes of netlink entries, by their numbers and names in the kernel's specs.

They stand apart from the requests so that checking a snapshot doesn't load pyroute2.
"""

NAPI_SETTINGS = {
    5: "defer-hard-irqs",
    6: "gro-flush-timeout",
    7: "irq-suspend-timeout",
    8: "threaded",
}
CHANNELS = {2: "rx-max", 3: "tx-max", 5: "combined-max"}
CHANNELS |= {6: "rx-count", 7: "tx-count", 9: "combined-count"}
RINGS = {2: "rx-max", 5: "tx-max", 6: "rx", 9: "tx"}
COALESCE = {2: "rx-usecs", 3: "rx-max-frames", 6: "tx-usecs", 7: "tx-max-frames"}
COALESCE_SWITCHES = {11: "use-adaptive-rx", 12: "use-adaptive-tx"}  # of one byte each
